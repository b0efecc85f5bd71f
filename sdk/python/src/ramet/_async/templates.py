from __future__ import annotations

import base64
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypedDict

from typing_extensions import Unpack

from .._runtime import AsyncData, async_notify, async_parts, bytes_of
from .._wire import decode, encode, segment
from ..errors import RametError
from ..records import Build, BuildStep, Compose, Image, Progress, PullResult, Startup, Template
from ..types import Isolation, Login, Network, Ref
from .sandbox import AsyncSandbox, ref_of
from .streams import AsyncDownload, AsyncReader, download
from .transport import AsyncBackoff, AsyncResource, AsyncTransport, Request

OnProgress = Callable[[Progress], object]


async def _follow(transport: AsyncTransport, request: Request, result: str, on_progress: OnProgress | None) -> Any:
    """Returns what the last line, whose type is `result`, has."""

    async def attempt(request: Request) -> Any:
        async with aclosing(transport.lines(request, (result,))) as lines:
            async for line in lines:
                if line["type"] == result:
                    return line[result]
                if on_progress:
                    await async_notify(on_progress, decode(Progress, line))

    return await transport.retrying(request, attempt)


class AsyncImages(AsyncResource):
    async def pull(
        self, image: str, *, registry_logins: Mapping[str, Login] | None = None, if_missing: bool = False, on_progress: OnProgress | None = None
    ) -> Image:
        """Fetches one, or asks again what its tag stands for. The server does not store the logins."""
        request = Request("POST", "/images/pull", json={"image": image, "registry_logins": registry_logins, "if_missing": if_missing}, repeatable=True)
        return decode(Image, await _follow(self._transport, request, "image", on_progress))

    async def export(self, image: str, *, tag: str | None = None) -> AsyncDownload:
        """Reads a template, or else an image that has been pulled, as an OCI archive. Docker loads it under `tag`, or its own name."""
        return await download(self._transport, Request("GET", "/images/export", {"image": image, "tag": tag}))

    async def pull_list(
        self, images: Sequence[str], *, registry_logins: Mapping[str, Login] | None = None, if_missing: bool = False, on_progress: OnProgress | None = None
    ) -> Sequence[PullResult]:
        """Pulls up to 5,000, and returns their results in the same order. An image that fails does not fail the call."""
        request = Request("POST", "/images/pull-list", json={"images": images, "registry_logins": registry_logins, "if_missing": if_missing}, repeatable=True)
        return [decode(PullResult, result) for result in await _follow(self._transport, request, "results", on_progress)]

    async def disk_bytes(self) -> int:
        """What all the project's images, templates and cached steps take together."""
        return int((await self._transport.call("GET", "/images", query={"limit": 1}))["disk_bytes"])

    async def delete(self, image: str) -> None:
        """Sandboxes, snapshots and templates keep what they need of it."""
        await self._transport.call("DELETE", "/images", query={"image": image})

    async def list(self) -> list[Image]:
        return await self._transport.all(Image, "/images")


class BuildOptions(TypedDict, total=False):
    dockerfile: str | None
    """The text of one."""
    steps: Sequence[BuildStep] | None
    """In its place, on the `base` of the build."""
    dockerignore: str | None
    """The text of an ignore file, in place of any in the context."""
    compose: Compose | None
    """After any other steps, copies the whole context to /app, and pulls and builds the stack's images."""
    tags: Sequence[str] | None
    """More for the same name."""
    args: Mapping[str, str] | None
    """Values for ARG."""
    target: str | None
    """The stage to stop at."""
    named_contexts: Mapping[str, str] | None
    """Replace stages and images by name. Each is docker-image://REFERENCE, template:NAME or a URL."""
    no_cache: bool
    pull: bool
    """Asks again what the base images' tags stand for."""
    network: Network | None
    """That of the steps. The template keeps its rules and limits."""
    registry_logins: Mapping[str, Login] | None
    secrets: Mapping[str, str | bytes] | None
    """For RUN --mount=type=secret, by id. The server does not store them."""
    ssh: Mapping[str, Sequence[str]] | None
    """The text of private keys without a passphrase for RUN --mount=type=ssh, by id. A mount without an id takes `default`."""
    start: Startup | None
    isolation: Isolation | None
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    pool: int | None
    """How many sandboxes are kept ready."""


class CommitOptions(TypedDict, total=False):
    tags: Sequence[str] | None
    """More for the same name."""
    with_variables: bool
    """Keeps the sandbox's own variables, which may be secrets."""
    env: Mapping[str, str] | None
    """More variables for the template."""
    network: Network | None
    """Only rules and limits. It defaults to those that the sandbox has."""
    start: Startup | None
    isolation: Isolation | None
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    pool: int | None
    """How many sandboxes are kept ready."""


class AsyncBuildLog(AsyncReader[str]):
    """A build's log, to loop over."""

    build: Build | None = None
    """Set once the loop has ended, to the build as it is then."""

    def __init__(self, transport: AsyncTransport, request: Request) -> None:
        self._transport, self._request = transport, request

    async def _read(self) -> AsyncGenerator[str, None]:
        backoff, begun = AsyncBackoff(self._transport), False
        while not self.build:
            try:
                async with aclosing(self._transport.lines(self._request, ("end",))) as lines:
                    async for line in lines:
                        if line["type"] == "end":
                            self.build = decode(Build, line["build"])
                        elif line.get("text"):
                            begun = True
                            yield line["text"]
            except RametError as error:
                if begun:  # Another try would repeat what it has given.
                    raise
                await backoff.wait(error, self._request)


class AsyncTemplates(AsyncResource):
    async def build(
        self, name: str, *, base: str | None = None, context: AsyncData | None = None, on_progress: OnProgress | None = None, **options: Unpack[BuildOptions]
    ) -> Template:
        """Makes one, as NAME or NAME:TAG. The name changes only if all goes well.

        `base` is an image or template:NAME, and defaults to template:base, or with `compose` to template:docker.
        `context` is a tar of the files to copy from, which may be compressed.
        """
        secrets = {id: base64.b64encode(bytes_of(value)).decode() for id, value in (options.get("secrets") or {}).items()}
        recipe = encode({**options, "from": base, "secrets": secrets or None})

        async def with_context(files: AsyncData) -> AsyncGenerator[bytes, None]:
            yield recipe
            async for part in async_parts(files):
                yield part

        request = Request("POST", f"/templates/{segment(name)}/build", data=recipe if context is None else with_context(context))
        return decode(Template, await _follow(self._transport, request, "template", on_progress))

    async def commit(self, source: AsyncSandbox | Ref, name: str, *, on_progress: OnProgress | None = None, **options: Unpack[CommitOptions]) -> Template:
        """Makes one of the files of a sandbox, a step or a snapshot, which stays as it is. Volumes, secrets and Docker's storage are not kept."""
        request = Request("POST", f"/templates/{segment(name)}/commit", json={**options, "from": ref_of(source)})
        return decode(Template, await _follow(self._transport, request, "template", on_progress))

    async def builds(self, template: str | None = None) -> list[Build]:
        """The running and recent ones, newest first."""
        return await self._transport.whole(Build, "/builds", {"template": template})

    def build_log(self, id: str, *, follow: bool = False) -> AsyncBuildLog:
        """A build's log in parts, with `follow` until the build ends."""
        return AsyncBuildLog(self._transport, Request("GET", f"/builds/{segment(id)}/log", {"follow": follow}))

    async def get(self, name: str) -> Template:
        return await self._transport.fetch(Template, "GET", f"/templates/{segment(name)}")

    async def tag(self, name: str, new_name: str) -> Template:
        """Gives it another name or tag, or moves that to it."""
        return await self._transport.fetch(Template, "POST", f"/templates/{segment(name)}/tags", json={"name": new_name}, repeatable=True)

    async def set_pool(self, name: str, pool: int) -> Template:
        """Changes how many of its sandboxes are kept ready."""
        return await self._transport.fetch(Template, "PATCH", f"/templates/{segment(name)}", json={"pool": pool}, repeatable=True)

    async def delete(self, name: str) -> None:
        """Removes one tag. Its sandboxes run on."""
        await self._transport.call("DELETE", f"/templates/{segment(name)}")

    async def list(self) -> list[Template]:
        """The project's own, by name."""
        return await self._transport.all(Template, "/templates")
