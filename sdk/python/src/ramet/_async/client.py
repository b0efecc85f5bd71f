from __future__ import annotations

import base64
import builtins
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import date
from typing import Any

import httpx
from typing_extensions import Unpack

from .._runtime import bytes_of
from .._wire import decode, label_query, lifetime, ms, segment
from ..errors import _invalid, _whole
from ..records import AuditEntry, Usage
from ..results import Grade
from ..types import Diff, HiddenFile, Ref, SandboxInfo
from .access import AsyncKeys, AsyncProjects, AsyncSecrets
from .disk import AsyncDisk
from .events import AsyncEvents, AsyncWebhooks
from .groups import AsyncGroups
from .sandbox import AsyncSandbox, CreateOptions, Filter, ref_of
from .storage import AsyncArchive, AsyncArtifacts, AsyncSnapshots, AsyncVolumes
from .streams import AsyncClosing, AsyncDownload, download
from .templates import AsyncImages, AsyncTemplates
from .transport import AsyncTransport, Request, key_or_new


class AsyncClient(AsyncClosing):
    """Talks to one server. To make one contacts nothing.

    `url` defaults to $RAMET_URL, and then to the local server's.
    `api_key` defaults to $RAMET_API_KEY, and then, for the local server only, to the key that it has left.
    `retry_for` is how many seconds to wait for a server that was there to come back, or for a rate limit to pass.
    `http` is for other certificates, proxies or headers, and stays the caller's to close.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_for: float = 30, http: httpx.AsyncClient | None = None) -> None:
        self._transport = transport = AsyncTransport(url, api_key, retry_for, http)
        self._owns_http = http is None
        self.url = transport.url
        self.sandboxes = AsyncSandboxes(self)
        self.snapshots = AsyncSnapshots(transport)
        self.groups = AsyncGroups(transport)
        self.images = AsyncImages(transport)
        self.templates = AsyncTemplates(transport)
        self.volumes = AsyncVolumes(transport)
        self.artifacts = AsyncArtifacts(transport)
        self.secrets = AsyncSecrets(transport)
        self.events = AsyncEvents(transport)
        self.webhooks = AsyncWebhooks(transport)
        self.keys = AsyncKeys(transport)
        self.projects = AsyncProjects(transport)
        self.archive = AsyncArchive(transport)
        self.disk = AsyncDisk(transport)

    def with_key(self, api_key: str) -> AsyncClient:
        """A client on the same connections that uses another key, or a sandbox's token."""
        if not api_key or not api_key.strip():  # It would fall back to the environment's, which can do more.
            raise _invalid("api_key", "is empty")
        other = AsyncClient(self.url, api_key, retry_for=self._transport.retry_for, http=self._transport.http)
        other._transport.shortcut = self._transport.shortcut
        return other

    def sandbox(self, id: str) -> AsyncSandbox:
        """A handle with only an id or a name, made without asking the server."""
        return AsyncSandbox(self, id)

    async def close(self) -> None:
        """Drops its connections. Sandboxes are not touched."""
        if self._owns_http:
            await self._transport.close()

    async def health(self) -> None:
        """Returns if the server can create sandboxes. Otherwise the error says what it is doing."""
        await self._transport.answer(Request("GET", "/healthz"))

    async def diff(
        self,
        old: AsyncSandbox | Ref,
        new: AsyncSandbox | Ref,
        *,
        paths: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        no_patches: bool = False,
    ) -> Diff:
        """Compares two states. The server does so outside the sandboxes, which cannot hide a change. Patterns begin with / or **/."""
        body = {"from": ref_of(old), "to": ref_of(new), "paths": paths, "exclude": exclude, "no_patches": no_patches}
        return await self._transport.fetch(Diff, "POST", "/diff", json=body, repeatable=True)

    async def grade(
        self,
        command: str,
        *,
        snapshot: str,
        work: AsyncSandbox | Ref,
        paths: Sequence[str],
        exclude: Sequence[str] | None = None,
        files: Sequence[HiddenFile] = (),
        files_only: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        setup: str | None = None,
        grader: str | None = None,
        timeout: float | None = None,
    ) -> Grade:
        """Runs a command on a trusted snapshot with only the `paths` of another's work, in a sandbox that it then deletes.

        `setup` is a line to run first, as `user`. `grader` is a user that alone can read `files`, and runs the command.
        """
        hidden = [vars(file) | {"data": base64.b64encode(bytes_of(file.data)).decode()} for file in files]
        what = {"snapshot": snapshot, "files_only": files_only, "from": ref_of(work), "paths": paths, "exclude": exclude, "files": hidden}
        how = {"command": command, "env": env, "cwd": cwd, "user": user, "setup": setup, "grader": grader, "timeout_ms": ms(timeout, "timeout")}
        return await self._transport.fetch(Grade, "POST", "/grade", json=what | how)

    async def usage(
        self,
        by: str | None = None,
        *,
        first_day: date | str | None = None,
        last_day: date | str | None = None,
        project: str | None = None,
        sandbox: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Usage:
        """Adds up what was used, by sandbox, day, project (the default) or label:NAME. Days are in UTC. An admin may name another project, or *."""
        query = {"by": by, "from": first_day, "to": last_day, "project": project, "sandbox": sandbox, "label": label_query(labels)}
        pages = [decode(Usage, page) async for page in self._transport.pages("/usage", query)]
        return Usage(rows=[row for page in pages for row in page.rows], currency=pages[0].currency)

    async def audit(self, *, project: str | None = None, actor: str | None = None, about: str | None = None) -> AsyncIterator[AuditEntry]:
        """The audit log, newest first, fetched as the loop goes. `about` is a part of the target, or an id."""
        async for page in self._transport.pages("/audit", {"project": project, "actor": actor, "about": about, "limit": 100}):
            for entry in page["entries"]:
                yield decode(AuditEntry, entry)

    async def backup(self, *, with_keys: bool = False, without_keys: bool = False) -> AsyncDownload:
        """All that the server keeps, for `ramet restore`. It takes an admin key, and holds keys and tokens only `with_keys`."""
        # A server of the first release knows only without_keys, and otherwise adds them.
        query = {"with_keys": with_keys, "without_keys": without_keys or not with_keys}
        return await download(self._transport, Request("POST", "/backup", query))

    async def request(self, method: str, path: str, *, query: Mapping[str, Any] | None = None, json: Mapping[str, Any] | None = None) -> Any:
        """Calls any JSON route below /api/v1."""
        return await self._transport.call(method, path, query=query or {}, json=json)


class AsyncSandboxes:
    """A project's sandboxes."""

    def __init__(self, client: AsyncClient) -> None:
        self._client, self._transport = client, client._transport

    async def create(self, template: str | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        history = options.get("history")
        body = {**options, **lifetime(options.get("ttl")), "template": template, "history": {} if history is True else history or None}
        key = key_or_new(options.get("idempotency_key"))
        info = await self._transport.fetch(SandboxInfo, "POST", "/sandboxes", json=body | {"ttl": None, "idempotency_key": None}, idempotency_key=key)
        return AsyncSandbox(self._client, info)

    async def get(self, id: str) -> AsyncSandbox:
        """Finds one that is running or paused, or has ended without being deleted."""
        return AsyncSandbox(self._client, await self._transport.fetch(SandboxInfo, "GET", f"/sandboxes/{segment(id)}"))

    async def list(self, **filter: Unpack[Filter]) -> builtins.list[AsyncSandbox]:
        """All that match, newest first."""
        return [AsyncSandbox(self._client, info) for info in await self._transport.all(SandboxInfo, "/sandboxes", _query(filter))]

    async def page(self, *, after: str | None = None, limit: int | None = None, **filter: Unpack[Filter]) -> tuple[builtins.list[AsyncSandbox], str | None]:
        """Some of them, by default 100, and what to pass as `after` to get more."""
        page = await self._transport.call("GET", "/sandboxes", query=_query(filter) | {"after": after, "limit": limit})
        return _whole([AsyncSandbox(self._client, decode(SandboxInfo, each)) for each in page["sandboxes"]], page.get("missing_regions", ())), page.get("next")


def _query(filter: Filter) -> dict[str, Any]:
    for name in filter.keys() - Filter.__annotations__.keys():  # To pass over it would list too many.
        raise TypeError(f"sandboxes cannot be filtered by {name!r}")
    return {**filter, "labels": None, "label": label_query(filter.get("labels"))}
