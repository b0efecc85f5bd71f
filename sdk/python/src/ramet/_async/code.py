from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from .._wire import decode, segment
from ..errors import RametError
from ..results import CellError, CellEvent, CellResult, Execution
from ..types import Context
from .streams import AsyncReader
from .transport import AsyncBackoff, AsyncTransport, Line, Request, key_or_new


class AsyncContexts:
    """A sandbox's interpreters."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport, self._path = transport, f"{sandbox_path}/contexts"

    async def create(self, language: str | None = None, *, cwd: str | None = None, user: str | None = None) -> Context:
        """Starts another one. Pass its id as a cell's `context`."""
        return await self._transport.fetch(Context, "POST", self._path, json={"language": language, "cwd": cwd, "user": user}, idempotency_key=key_or_new())

    async def restart(self, id: str) -> None:
        """Starts it afresh, without its variables."""
        await self._transport.call("POST", f"{self._path}/{segment(id)}/restart")

    async def interrupt(self, id: str) -> None:
        """Interrupts the running cell, if there is one. The variables stay."""
        await self._transport.call("POST", f"{self._path}/{segment(id)}/interrupt")

    async def delete(self, id: str) -> None:
        """Ends it, with all that it started."""
        await self._transport.call("DELETE", f"{self._path}/{segment(id)}")

    async def list(self) -> list[Context]:
        return await self._transport.whole(Context, self._path)


class AsyncCellStream(AsyncReader[CellEvent]):
    """The events of a cell that begins with the loop, and is interrupted if the loop is left early. A broken stream is picked up where it broke."""

    execution: Execution | None = None
    """Set once the loop has ended."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str, cell: dict[str, Any], idempotency_key: str | None) -> None:
        self._transport, self._sandbox_path, self._findable = transport, sandbox_path, bool(idempotency_key)
        self._request = Request("POST", f"{sandbox_path}/code/stream", json=cell, idempotency_key=key_or_new(idempotency_key))
        self._seen = {"text": 0, "result": 0}  # A repeated request sends everything again, so these say what to pass over.
        self._printed: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._results: list[CellResult] = []
        self._error: CellError | None = None
        self._truncated = False

    async def _read(self) -> AsyncGenerator[CellEvent, None]:
        backoff, refused = AsyncBackoff(self._transport), False

        def opened() -> None:
            backoff.opened()
            self._request.query["resume"] = True  # From now on a sandbox that lacks the cell has been rewound, and must not run it again.

        try:
            while not self.execution:
                try:
                    async with aclosing(self._transport.lines(self._request, ("end",), opened)) as lines:
                        async for line in lines:
                            if event := self._take(line):
                                backoff.reset()
                                yield event
                except RametError as error:
                    await backoff.wait(error, self._request)
        except RametError:
            refused = True
            raise
        finally:
            if not (self.execution or refused or self._findable):
                await self._transport.abandon(self._sandbox_path, self._request)

    def _take(self, line: Line) -> CellEvent | None:
        kind = line["type"]
        if kind in self._printed and line["position"] > self._seen["text"]:
            self._seen["text"] = line["position"]
            self._printed[kind].append(line.get("text", ""))
            return CellEvent(kind, text=line.get("text", ""))
        if kind == "result" and line["position"] > self._seen["result"]:
            self._seen["result"] = line["position"]
            self._results.append(decode(CellResult, line["result"]))
            return CellEvent(kind, result=self._results[-1])
        if kind == "error" and not self._error:
            self._error = decode(CellError, line["error"])
            return CellEvent(kind, error=self._error)
        self._truncated |= kind == "truncated"
        if kind == "end":
            self.execution = done = decode(Execution, line["end"] | {stream: "".join(texts) for stream, texts in self._printed.items()})
            done.results, done.error, done.truncated = self._results, self._error, self._truncated or any(result.truncated for result in self._results)
        return None
