from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from .._runtime import AsyncBackground, AsyncData, async_clean_up, async_parts, bytes_of
from .._wire import decode, ms, segment
from ..errors import ConflictError, NotFoundError, OutputDroppedError, RametError, SandboxEndedError, _invalid
from ..results import Chunk, Exit
from ..types import TerminalSize
from .output import AsyncOutput
from .transport import AsyncTransport, Line, Request, key_or_new

Command = str | Sequence[str]
"""A line for `bash -c`, or a program and its arguments to run without a shell."""

_MAX_INPUT_PART = 1 << 20


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    cwd: str | None
    """Defaults to the user's home."""
    user: str | None
    """USER or USER:GROUP, by name or number."""
    timeout: float | None
    """After how many seconds to kill the command and all that it started. Defaults to never."""
    pty: TerminalSize | None
    """Runs it on a terminal, whose output is all stdout."""
    stdin_open: bool
    """Keeps the standard input open for the process's `write`."""
    idempotency_key: str | None
    """Makes a second start with it find the first one's process."""


def start_request(path: str, command: Command, options: CommandOptions) -> Request:
    if not isinstance(command, str | list | tuple):
        raise _invalid("command", "must be a string, or a list of strings")
    for name in options.keys() - CommandOptions.__annotations__.keys():
        raise TypeError(f"a command has no option {name!r}")
    body = {**options, "command" if isinstance(command, str) else "argv": command, "timeout_ms": ms(options.get("timeout"), "timeout")}
    return Request("POST", path, json=body | {"timeout": None, "idempotency_key": None}, idempotency_key=key_or_new(options.get("idempotency_key")))


@dataclass(kw_only=True)
class _Described:
    id: str
    pid: int
    """Its number inside the sandbox."""
    command: str
    user: str
    pty: bool
    started_at: datetime
    exit: Exit | None = None
    """None while it runs."""


class AsyncProcess(_Described):
    """A command in a sandbox. Its fields are as of the call that returned it."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str, described: Line) -> None:
        super().__init__(**vars(decode(_Described, described)))
        self._transport, self._sandbox_path, self._path = transport, sandbox_path, f"{sandbox_path}/processes/{segment(self.id)}"

    def output(self, *, follow: bool = True, stdout_offset: int = -1, stderr_offset: int = -1) -> AsyncOutput:
        """Reads its output, by default from the oldest byte that is kept until the command ends. To leave the loop does nothing to the command."""
        return AsyncOutput(self._transport, self._sandbox_path, segment(self.id), follow, {"stdout": stdout_offset, "stderr": stderr_offset})

    async def wait(self) -> Exit:
        """Waits for its end. `output().result()` also gathers what it prints."""
        output = self.output()
        try:
            async for _ in output:
                pass
        except OutputDroppedError:
            if not output.exit:
                raise
        if not output.exit:
            raise ConflictError("the command has not ended")
        self.exit = output.exit
        return output.exit

    async def write(self, data: str | bytes) -> None:
        """Adds to its standard input."""
        await self._transport.call("POST", f"{self._path}/stdin", data=bytes_of(data))

    async def close_stdin(self) -> None:
        await self._transport.call("POST", f"{self._path}/stdin", query={"close": True}, repeatable=not self.pty)

    async def feed(self, data: AsyncData) -> None:
        """Sends the rest of its standard input, and then ends that. It gets over a lost connection: a second `feed` skips what the first has delivered."""
        offset = 0
        async with aclosing(async_parts(data)) as source:
            async for part in source:
                for at in range(0, len(part), _MAX_INPUT_PART):
                    await self._transport.call(
                        "POST", f"{self._path}/stdin", query={"offset": offset + at}, data=part[at : at + _MAX_INPUT_PART], repeatable=True, feed=True
                    )
                offset += len(part)
        await self._transport.call("POST", f"{self._path}/stdin", query={"offset": offset, "close": True}, repeatable=True, feed=True)

    async def signal(self, name: str) -> None:
        """Sends a signal, such as "SIGTERM", to its process group."""
        await self._transport.call("POST", f"{self._path}/signal", json={"signal": name}, repeatable=name == "SIGKILL")

    async def kill(self) -> None:
        """Ends it, and all that it started."""
        await self.signal("SIGKILL")

    async def resize(self, columns: int, rows: int) -> None:
        await self._transport.call("POST", f"{self._path}/resize", json=TerminalSize(columns, rows), repeatable=True)


class AsyncCommandStream(AsyncOutput):
    """The output of a command that begins with the loop, and is killed if the loop is left early."""

    process: AsyncProcess | None = None
    """Set before the first chunk."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str, command: Command, stdin: AsyncData | None, options: CommandOptions) -> None:
        super().__init__(transport, sandbox_path, "", True, {"stdout": 0, "stderr": 0})
        self._start = start_request(f"{sandbox_path}/exec/stream", command, options if stdin is None else {**options, "stdin_open": True})
        self._start.query["raw"] = True
        self._stdin, self._findable = stdin, bool(options.get("idempotency_key"))
        self._feeder: AsyncBackground | None = None
        self._feed_error: Exception | None = None

    def _request(self, skipping: bool) -> Request:
        return super()._request(skipping) if self.process else self._start

    def _attached(self, process: Line) -> None:
        super()._attached(process)
        if not self.process:
            self.process = AsyncProcess(self._transport, self._sandbox_path, process)
            self._feeder = None if self._stdin is None else AsyncBackground(self._feed)

    async def _read(self) -> AsyncGenerator[Chunk, None]:
        refused = False
        try:
            async with aclosing(super()._read()) as chunks:
                async for chunk in chunks:
                    yield chunk
        except RametError:
            refused = True
            raise
        finally:
            if self._feeder:
                self._feeder.stop()
            if not (self.exit or refused or self._findable):
                await self._transport.abandon(self._sandbox_path, self._start)
        if self._feed_error:
            raise self._feed_error

    async def _feed(self) -> None:
        assert self.process

        async def source(stdin: Any) -> AsyncGenerator[bytes, None]:
            try:
                async with aclosing(async_parts(stdin)) as pieces:
                    async for part in pieces:
                        yield part
            except Exception as error:
                self._feed_error = error
                raise

        try:
            await self.process.feed(source(self._stdin))
        except (ConflictError, NotFoundError, SandboxEndedError):
            pass  # A command need not read all of its input. If this was the source's own error, that has noted it.
        except Exception as error:
            self._feed_error = error
        if self._feed_error:
            await async_clean_up(self.process.kill)  # It must not take a part of its input for the whole.
