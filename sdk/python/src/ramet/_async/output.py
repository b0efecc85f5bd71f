from __future__ import annotations

import base64
import codecs
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from .._runtime import async_notify
from .._wire import decode
from ..errors import ConflictError, NotFoundError, OutputDroppedError, RametError, SandboxEndedError
from ..results import Chunk, Exit, Result, Stream
from .streams import AsyncReader
from .transport import AsyncBackoff, AsyncTransport, Line, Request

OnText = Callable[[str], object]
_Decoder = codecs.getincrementaldecoder("utf-8")


class AsyncOutput(AsyncReader[Chunk]):
    """A command's output, to loop over. A broken stream is picked up at its offset."""

    exit: Exit | None = None
    """Set once the loop has ended, unless the command is still running."""

    def __init__(self, transport: AsyncTransport, sandbox_path: str, process_id: str, follow: bool, offsets: dict[Stream, int]) -> None:
        self._transport, self._sandbox_path, self._process_id, self._follow = transport, sandbox_path, process_id, follow
        self._next = offsets  # Where each stream goes on from, or -1 for wherever it begins.
        self._decoders = {stream: _Decoder("replace") for stream in offsets}
        self._gap: OutputDroppedError | None = None  # Reading goes on after one, for the sake of the outcome.

    async def result(self, *, on_stdout: OnText | None = None, on_stderr: OnText | None = None) -> Result:
        """Gathers the rest of the output in memory, up to the command's end."""
        chunks: dict[Stream, list[Chunk]] = {"stdout": [], "stderr": []}
        try:
            async with aclosing(self.__aiter__()) as reading:
                async for chunk in reading:
                    chunks[chunk.stream].append(chunk)
                    if chunk.text and (handle := on_stdout if chunk.stream == "stdout" else on_stderr):
                        await async_notify(handle, chunk.text)
        except OutputDroppedError as error:
            error.result = _result(self.exit, chunks["stdout"], chunks["stderr"]) if self.exit else None
            raise
        if not self.exit:
            raise ConflictError("the command has not ended")
        return _result(self.exit, chunks["stdout"], chunks["stderr"])

    async def _read(self) -> AsyncGenerator[Chunk, None]:
        backoff = AsyncBackoff(self._transport)
        resumed = skipping = False
        while not self.exit:
            request, attached = self._request(skipping), False
            try:
                async with aclosing(self._transport.lines(request, ("exit", "end"), backoff.opened)) as lines:
                    async for line in lines:
                        if line["type"] == "process":
                            attached, resumed, skipping = True, True, False
                            self._attached(line["process"])
                        elif line["type"] in self._next and (chunk := self._chunk(line["type"], line)).data:
                            backoff.reset()
                            yield chunk
                        elif line["type"] == "exit":
                            self.exit = decode(Exit, line["exit"])
                break
            except RametError as error:
                if isinstance(error, OutputDroppedError) and resumed and not skipping:
                    if not attached:  # Otherwise it was too slow, and may find the rest kept.
                        self._gap, skipping = self._gap or error, True
                elif resumed and await self._is_lost(error):
                    self.exit = Exit(outcome="sandbox_lost", exit_code=-1, detail=str(error), duration=0)
                else:
                    await backoff.wait(error, request)
        for stream, decoder in self._decoders.items():
            if self.exit and (text := decoder.decode(b"", True)):
                yield Chunk(stream, self._next[stream], b"", text)
        if self._gap:
            raise self._gap

    def _attached(self, process: Line) -> None:
        self._process_id = process["id"]

    def _request(self, skipping: bool) -> Request:
        """To skip is to ask for the oldest output that is kept, wherever that is."""
        offsets = {} if skipping else {f"{stream}_offset": offset for stream, offset in self._next.items()}
        return Request("GET", f"{self._sandbox_path}/processes/{self._process_id}/output", {"raw": True, "follow": self._follow, **offsets})

    def _chunk(self, stream: Stream, line: Line) -> Chunk:
        wanted, offset, sent = self._next[stream], line["offset"], base64.b64decode(line.get("data", ""))
        if 0 <= wanted < offset:
            self._gap = OutputDroppedError(f"bytes {wanted} to {offset} of the {stream} are no longer kept")
        self._next[stream] = max(wanted, offset + len(sent))
        data = sent[max(wanted - offset, 0) :]  # After a skip, one stream may repeat.
        return Chunk(stream, max(wanted, offset), data, self._decoders[stream].decode(data))

    async def _is_lost(self, error: RametError) -> bool:
        if isinstance(error, NotFoundError):  # It may be only the process that is forgotten.
            try:
                await self._transport.call("GET", self._sandbox_path)
            except RametError as again:
                return isinstance(again, NotFoundError)
        return isinstance(error, SandboxEndedError)


def _result(end: Exit, stdout: list[Chunk], stderr: list[Chunk]) -> Result:
    return Result(
        **vars(end),
        stdout="".join(chunk.text for chunk in stdout),
        stderr="".join(chunk.text for chunk in stderr),
        stdout_bytes=b"".join(chunk.data for chunk in stdout),
        stderr_bytes=b"".join(chunk.data for chunk in stderr),
    )
