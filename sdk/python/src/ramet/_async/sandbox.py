from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from typing_extensions import Unpack

from .._runtime import AsyncData, async_notify, async_shared
from .._settings import from_environment
from .._wire import decode, lifetime, ms, segment
from ..errors import ConflictError, NotFoundError, SandboxEndedError
from ..records import Artifact, Snapshot
from ..results import CellResult, Execution, Result
from ..types import (
    Diff,
    DroppedSteps,
    History,
    Idle,
    Isolation,
    Link,
    Login,
    Merge,
    Metrics,
    Mount,
    Network,
    Port,
    Ref,
    SandboxInfo,
    State,
    Step,
    Timeline,
    Traffic,
)
from .code import AsyncCellStream, AsyncContexts
from .desktop import AsyncDesktop
from .files import AsyncFiles
from .output import OnText
from .process import AsyncCommandStream, AsyncProcess, Command, CommandOptions, start_request
from .streams import AsyncClosing
from .transport import Line, Request, key_or_new
from .tunnel import AsyncTunnel

if TYPE_CHECKING:
    from .client import AsyncClient


class CreateOptions(TypedDict, total=False):
    image: str | None
    """An OCI image in place of a template, which is pulled unless it is there."""
    registry_logins: Mapping[str, Login] | None
    """By registry, such as ghcr.io."""
    use_entrypoint: bool
    """Runs the image's ENTRYPOINT and CMD as the process "start", and waits until its HEALTHCHECK succeeds."""
    snapshot: str | None
    """A snapshot to start from. With `files_only` it boots afresh on that one's files."""
    files_only: bool
    isolation: Isolation | None
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    max_processes: int | None
    gpus: int | None
    name: str | None
    """Unique in the project, and works wherever an id does."""
    persistent: bool
    """Makes it pause, and not end, when it is closed or its time runs out."""
    ttl: float | None
    """How many seconds it lives: 300 by default, or math.inf."""
    idle: Idle | None
    env: Mapping[str, str] | None
    """Given to every command."""
    labels: Mapping[str, str] | None
    group: str | None
    """A group with whose lease it ends."""
    history: bool | History
    """Has each command and cell leave a step."""
    network: Network | None
    mounts: Sequence[Mount] | None
    idempotency_key: str | None
    """Makes a second create with it return the first one's sandbox."""


class ForkOptions(TypedDict, total=False):
    step: int | None
    """A step of the history to fork from, in place of the present."""
    ttl: float | None
    """Defaults to what the parent has left, and at least five minutes."""
    group: str | None
    """Defaults to the parent's."""
    repeat_random: bool
    """Has each child's interpreters draw the same random numbers as the parent's."""
    idempotency_key: str | None
    """Makes a second fork with it return the first one's sandboxes."""


class Filter(TypedDict, total=False):
    state: State | Literal["all"] | None
    """Defaults to running."""
    labels: Mapping[str, str] | None
    """All must match."""
    group: str | None
    template: str | None
    """A template or an image, as the create named it."""


def ref_of(state: AsyncSandbox | Ref | None) -> Ref | None:
    return Ref(sandbox=state.id) if isinstance(state, AsyncSandbox) else state


async def _client_or_shared(client: AsyncClient | None) -> AsyncClient:
    from .client import AsyncClient

    return client or await async_shared(from_environment(), AsyncClient)


class AsyncSandbox(AsyncClosing):
    """An isolated Linux machine. `create` makes one, and a `with` block closes it."""

    def __init__(self, client: AsyncClient, described: str | SandboxInfo) -> None:
        self.client = client
        self.id = described if isinstance(described, str) else described.id
        self._info = None if isinstance(described, str) else described
        self._transport, self._path = client._transport, f"/sandboxes/{segment(self.id)}"
        self.files = AsyncFiles(self._transport, self._path)
        self.contexts = AsyncContexts(self._transport, self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @staticmethod
    async def create(template: str | None = None, *, client: AsyncClient | None = None, **options: Unpack[CreateOptions]) -> AsyncSandbox:
        """Returns a new, running sandbox, from base (the default), code-interpreter, desktop, or the project's NAME or NAME:TAG."""
        return await (await _client_or_shared(client)).sandboxes.create(template, **options)

    @staticmethod
    async def get(id: str, *, client: AsyncClient | None = None) -> AsyncSandbox:
        """Finds one by its id or name."""
        return await (await _client_or_shared(client)).sandboxes.get(id)

    @staticmethod
    async def list(*, client: AsyncClient | None = None, **filter: Unpack[Filter]) -> builtins.list[AsyncSandbox]:
        """Lists the project's, newest first."""
        return await (await _client_or_shared(client)).sandboxes.list(**filter)

    @property
    def info(self) -> SandboxInfo:
        """What the server last said of it. Each call that changes it updates this."""
        if not self._info:
            raise ConflictError("this handle has only an id; call refresh() first")
        return self._info

    @property
    def desktop(self) -> AsyncDesktop:
        return AsyncDesktop(self)

    async def refresh(self) -> SandboxInfo:
        return await self._update("GET", "")

    async def run(
        self,
        command: Command,
        *,
        stdin: AsyncData | None = None,
        check: bool = False,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a command to its end, and gathers its output in memory. With `check`, it raises CommandError unless that exits with 0."""
        result = await self.stream(command, stdin=stdin, **options).result(on_stdout=on_stdout, on_stderr=on_stderr)
        return result.check() if check else result

    def stream(self, command: Command, *, stdin: AsyncData | None = None, **options: Unpack[CommandOptions]) -> AsyncCommandStream:
        """Runs a command for a loop over its output. To leave the loop early kills it, unless it has an `idempotency_key` to be found again by."""
        return AsyncCommandStream(self._transport, self._path, command, stdin, options)

    async def start(self, command: Command, **options: Unpack[CommandOptions]) -> AsyncProcess:
        """Starts a command in the background."""
        return self._process(await self._transport.retrying(start_request(f"{self._path}/processes", command, options), self._transport.answer))

    async def process(self, id: str) -> AsyncProcess:
        """Finds a command that is running or has recently ended."""
        return self._process(await self._call("GET", f"/processes/{segment(id)}"))

    async def processes(self) -> builtins.list[AsyncProcess]:
        """Lists those, oldest first."""
        return [self._process(each) for each in (await self._call("GET", "/processes"))["processes"]]

    async def run_code(
        self,
        code: str,
        *,
        language: str | None = None,
        context: str | None = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: Callable[[CellResult], object] | None = None,
    ) -> Execution:
        """Runs code in an interpreter that keeps its variables between calls.

        `language` is python (the default), javascript, typescript, bash, or the name of a Jupyter kernel.
        After `timeout` seconds the cell is interrupted, and the variables stay.
        """
        cell = self.stream_code(code, language=language, context=context, timeout=timeout, idempotency_key=idempotency_key)
        async with aclosing(cell.__aiter__()) as events:
            async for event in events:
                if event.result and on_result:
                    await async_notify(on_result, event.result)
                elif event.text and (handle := on_stdout if event.type == "stdout" else on_stderr):
                    await async_notify(handle, event.text)
        assert cell.execution
        return cell.execution

    def stream_code(
        self, code: str, *, language: str | None = None, context: str | None = None, timeout: float | None = None, idempotency_key: str | None = None
    ) -> AsyncCellStream:
        """Runs code for a loop over its events. To leave the loop early cancels it, unless it has an `idempotency_key` to be found again by."""
        cell = {"code": code, "language": language, "context": context, "timeout_ms": ms(timeout, "timeout")}
        return AsyncCellStream(self._transport, self._path, cell, idempotency_key)

    async def cancel(self, idempotency_key: str) -> None:
        """Kills the command, or interrupts the cell, that has this key. One that has not begun never does."""
        await self._call("POST", "/cancel", json={"idempotency_key": idempotency_key}, repeatable=True)

    @overload
    async def fork(self, **options: Unpack[ForkOptions]) -> AsyncSandbox: ...
    @overload
    async def fork(self, count: int, **options: Unpack[ForkOptions]) -> AsyncForks: ...
    async def fork(self, count: int | None = None, **options: Unpack[ForkOptions]) -> AsyncSandbox | AsyncForks:
        """Returns a copy, or a list of up to 100, that carries on from the present state: processes, memory and files. This one runs on."""
        body = {**options, "count": count, "ttl_ms": ms(options.get("ttl"), "ttl"), "ttl": None, "idempotency_key": None}
        answer = await self._call("POST", "/fork", json=body, idempotency_key=key_or_new(options.get("idempotency_key")))
        children = AsyncForks(AsyncSandbox(self.client, decode(SandboxInfo, each)) for each in answer["sandboxes"])
        return children[0] if count is None else children

    async def promote(self, into: AsyncSandbox | str | None = None) -> AsyncSandbox:
        """Has this fork go on as its parent, or as the ancestor `into`, and returns that. It keeps its id, name and token."""
        answer = await self._call("POST", "/promote", json={"into": into.id if isinstance(into, AsyncSandbox) else into})
        return AsyncSandbox(self.client, decode(SandboxInfo, answer))

    def at(self, step: int) -> Ref:
        """Names its files at one of its steps."""
        return Ref(sandbox=self.id, step=step)

    async def diff(
        self, old: AsyncSandbox | Ref | None = None, *, paths: Sequence[str] | None = None, exclude: Sequence[str] | None = None, no_patches: bool = False
    ) -> Diff:
        """Lists how its files differ from those of another state, by default the template."""
        return await self.client.diff(old or Ref(), self, paths=paths, exclude=exclude, no_patches=no_patches)

    async def merge(
        self,
        source: AsyncSandbox | Ref,
        *,
        base: AsyncSandbox | Ref | None = None,
        paths: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        dry_run: bool = False,
    ) -> Merge:
        """Brings in what another has changed in its files since `base`, by default the last state that both come from."""
        body = {"from": ref_of(source), "base": ref_of(base), "paths": paths, "exclude": exclude, "dry_run": dry_run}
        return decode(Merge, await self._call("POST", "/merge", json=body))

    async def steps(self) -> builtins.list[Step]:
        """The history of a sandbox that was created with one, oldest first."""
        return await self._transport.all(Step, f"{self._path}/steps", cursor="from")

    async def timeline(self) -> Timeline:
        """Its steps, and also which were dropped, when and why."""
        pages = [page async for page in self._transport.pages(f"{self._path}/steps", {}, cursor="from")]
        dropped = [decode(DroppedSteps, run) for page in pages for run in page.get("dropped", ())]
        steps = [decode(Step, step) for page in pages for step in page["steps"]]
        return Timeline(dropped=dropped, steps=steps)

    async def rewind(self, step: int) -> SandboxInfo:
        """Takes its processes, memory and files to a step. The later steps stay."""
        return await self._update("POST", "/rewind", {"step": step}, repeatable=False)

    async def snapshot(self, name: str | None = None, *, files_only: bool = False) -> Snapshot:
        """Stores its present state. It stays as it is."""
        return decode(Snapshot, await self._call("POST", "/snapshots", json={"name": name, "files_only": files_only}))

    async def roll_back(self, snapshot: str) -> SandboxInfo:
        """Replaces its processes, memory and files with a snapshot's."""
        return await self._update("POST", "/rollback", {"snapshot": snapshot}, repeatable=False)

    async def pause(self, *, files_only: bool = False) -> SandboxInfo:
        """Stores it on the server's disk, and frees its memory. Its next use resumes it. `files_only` drops its processes."""
        return await self._update("POST", "/pause", {"files_only": files_only})

    async def resume(self, *, ttl: float | None = None, files_only: bool = False) -> SandboxInfo:
        """Returns once it takes commands. `files_only` boots afresh on its files."""
        return await self._update("POST", "/resume", {"ttl_ms": ms(ttl, "ttl"), "files_only": files_only})

    async def archive(self) -> SandboxInfo:
        """Pauses it, and moves it to the server's archive now."""
        return await self._update("POST", "/archive")

    async def resize(self, *, cpus: int | None = None, memory_mib: int | None = None, disk_mib: int | None = None) -> SandboxInfo:
        """Its programs run on. Memory can shrink only while it runs, and the disk can only grow."""
        return await self._update("POST", "/resize", {"cpus": cpus, "memory_mib": memory_mib, "disk_mib": disk_mib})

    async def set_ttl(self, ttl: float) -> SandboxInfo:
        """Makes it live for so many seconds from now, or with math.inf until it is closed."""
        return await self._update("PATCH", "", lifetime(ttl))

    async def set_idle(self, idle: Idle) -> SandboxInfo:
        return await self._update("PATCH", "", {"idle": idle})

    async def set_labels(self, labels: Mapping[str, str]) -> SandboxInfo:
        """Replaces all of them."""
        return await self._update("PATCH", "", {"labels": labels})

    async def set_mounts(self, mounts: Sequence[Mount]) -> SandboxInfo:
        """Replaces all of them."""
        return await self._update("PUT", "/mounts", {"mounts": mounts})

    async def set_network(self, network: Network, *, only: builtins.list[str] | None = None) -> SandboxInfo:
        """Replaces the settings, or `only` some such as "allow", and cuts the connections that they forbid."""
        self._info = decode(SandboxInfo, await self._call("PUT", "/network", json=network, query={"only": only}, repeatable=True))
        return self._info

    async def traffic(self) -> builtins.list[Traffic]:
        """Its connections, look-ups and refusals, the latest first."""
        return await self._transport.whole(Traffic, f"{self._path}/traffic")

    async def port(self, port: int) -> Port:
        """A port's URL, whether or not anything listens there yet."""
        return decode(Port, await self._call("GET", f"/ports/{segment(str(port))}"))

    async def link(self, port: int, *, ttl: float | None = None) -> Link:
        """Signs a link that opens a port in a browser, by default for an hour."""
        return decode(Link, await self._call("POST", f"/ports/{segment(str(port))}/links", json={"ttl_ms": ms(ttl, "ttl")}, repeatable=True))

    async def dial(self, port: int) -> AsyncTunnel:
        """Opens a TCP connection to a port inside it."""
        request = Request("GET", f"{self._path}/ports/{segment(str(port))}/tunnel", upgrade="ramet-tcp")
        return AsyncTunnel(self._transport, await self._transport.retrying(request, self._transport.open))

    async def save_artifact(self, path: str, *, name: str | None = None, user: str | None = None, ttl: float | None = None) -> Artifact:
        """Keeps a file, or a directory as tar, beyond the sandbox's life: by default for ever."""
        return decode(Artifact, await self._call("POST", "/artifacts", json={"path": path, "name": name, "user": user, "ttl_ms": ms(ttl, "ttl")}))

    async def metrics(self) -> Metrics:
        """Neither resumes it nor keeps it from being idle."""
        return decode(Metrics, await self._call("GET", "/metrics"))

    async def close(self) -> None:
        """Pauses a persistent sandbox, and deletes any other. One that is gone already is no error."""
        with suppress(NotFoundError, SandboxEndedError):
            await self._call("POST", "/close", repeatable=True)

    async def delete(self) -> None:
        """Ends it, even if it is persistent."""
        await self._transport.end(self._path)

    async def _call(self, method: str, route: str, **options: Any) -> Any:
        return await self._transport.call(method, self._path + route, **options)

    async def _update(self, method: str, route: str, body: Any = None, repeatable: bool = True) -> SandboxInfo:
        self._info = decode(SandboxInfo, await self._call(method, route, json=body, repeatable=repeatable))
        return self._info

    def _process(self, described: Line) -> AsyncProcess:
        return AsyncProcess(self._transport, self._path, described)


class AsyncForks(list[AsyncSandbox], AsyncClosing):
    """The children of a fork. A `with` block closes all that are still in the list."""

    async def close(self) -> None:
        async with AsyncExitStack() as all_of_them:
            for child in self:
                await all_of_them.enter_async_context(child)
