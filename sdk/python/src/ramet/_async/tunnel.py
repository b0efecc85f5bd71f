from __future__ import annotations

import httpx

from .._runtime import bytes_of
from .streams import AsyncClosing
from .transport import AsyncTransport

_MAX_FRAME = 256 << 10


class AsyncTunnel(AsyncClosing):
    """A TCP connection to a port inside a sandbox."""

    def __init__(self, transport: AsyncTransport, response: httpx.Response) -> None:
        self._transport, self._response, self._socket = transport, response, response.extensions["network_stream"]
        self._header = b""
        self._unread = 0
        self._ended = False

    async def read(self, size: int = 65536) -> bytes:
        """Returns up to so many bytes, and none once the other side has sent all. A reset is an error."""
        while not self._unread and not self._ended:
            self._header += await self._receive(4 - len(self._header))
            if len(self._header) == 4:
                self._unread, self._header = int.from_bytes(self._header, "big"), b""
                self._ended = not self._unread
        if self._ended or size == 0:
            return b""
        data = await self._receive(self._unread if size < 0 else min(size, self._unread))
        self._unread -= len(data)
        return data

    async def write(self, data: str | bytes) -> None:
        data = bytes_of(data)
        for at in range(0, len(data), _MAX_FRAME):
            await self._send(data[at : at + _MAX_FRAME])

    async def close_write(self) -> None:
        """Says that all has been sent."""
        await self._send(b"")

    async def close(self) -> None:
        """Hangs up. Without `close_write` first, the other side sees a reset."""
        await self._response.aclose()

    async def _receive(self, size: int) -> bytes:
        try:
            data: bytes = await self._socket.read(size)
        except Exception as cause:  # They are those of the library under httpx.
            raise self._transport.broken(cause) from cause
        if not data:
            raise self._transport.broken("the connection was reset")
        return data

    async def _send(self, frame: bytes) -> None:
        try:
            await self._socket.write(len(frame).to_bytes(4, "big") + frame)
        except Exception as cause:
            raise self._transport.broken(cause) from cause
