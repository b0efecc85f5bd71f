from __future__ import annotations

import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

from ..errors import AgentEndedError, CommandNotFoundError, ConflictError, NotFoundError, SandboxEndedError
from .process import AsyncProcess
from .streams import AsyncClosing

if TYPE_CHECKING:
    from .sandbox import AsyncSandbox

# It asks for no permission, since the sandbox is the boundary.
_CLAUDE = ["claude", "--print", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json", "--dangerously-skip-permissions"]


class AsyncAgent(AsyncClosing):
    """One conversation with the Claude Code CLI in a sandbox. Its events are that program's own, as dicts."""

    def __init__(self, process: AsyncProcess, offset: int = 0) -> None:
        self.process = process
        self._offset = offset

    @staticmethod
    async def start(sandbox: AsyncSandbox, *, cwd: str | None = None, args: Sequence[str] = (), env: Mapping[str, str] | None = None) -> AsyncAgent:
        """`args` are more of the CLI's, such as ["--model", "sonnet"]."""
        try:
            return AsyncAgent(await sandbox.start([*_CLAUDE, *args], cwd=cwd, env=env, stdin_open=True))
        except CommandNotFoundError:
            raise ConflictError("this sandbox has no claude; create one from the template coding-agent") from None

    async def within(self, fork: AsyncSandbox) -> AsyncAgent:
        """The same conversation as it goes on in a fork. Call it before reading on in this one."""
        return AsyncAgent(await fork.process(self.process.id), self._offset)

    async def prompt(self, text: str) -> None:
        """Begins a turn. During one, this steers it: the model reads the text after its next tool call, or else in a turn of its own."""
        await self._send({"type": "user", "message": {"role": "user", "content": text}})

    async def interrupt(self) -> None:
        """Ends the turn in progress, and keeps the conversation."""
        await self._send({"type": "control_request", "request_id": os.urandom(8).hex(), "request": {"subtype": "interrupt"}})

    async def events(self) -> AsyncGenerator[dict[str, Any], None]:
        """Those that have not been read, up to the one of type result that ends a turn. To leave the loop loses none."""
        output, begun = self.process.output(stdout_offset=self._offset), b""
        async with aclosing(output.__aiter__()) as chunks:
            async for chunk in chunks:
                if chunk.stream != "stdout":
                    continue
                *lines, begun = (begun + chunk.data).split(b"\n")
                for line in lines:
                    self._offset += len(line) + 1
                    if event := _event_in(line):
                        yield event
                        if event.get("type") == "result":
                            return
        raise await self._ended()

    async def close(self) -> None:
        with suppress(NotFoundError, SandboxEndedError):
            await self.process.kill()

    async def _send(self, message: object) -> None:
        try:
            await self.process.write(json.dumps(message) + "\n")
        except ConflictError:
            raise await self._ended() from None

    async def _ended(self) -> AgentEndedError:
        result = await self.process.output(stdout_offset=self._offset).result()
        why = result.detail or result.stderr.strip()[-2000:]
        error = AgentEndedError(f"the agent has ended ({result.outcome}, code {result.exit_code}): {why}".rstrip(": "))
        error.exit = result
        return error


def _event_in(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(event := json.loads(line), dict):
            return event
    return None
