"""One TCP connection, for threads and for asyncio, by the names that unasync.py maps. Failures are OSError."""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket

import httpx

Body = httpx.SyncByteStream
AsyncBody = httpx.AsyncByteStream

_PART = 1 << 18


def _is_quiet(descriptor: int) -> bool:
    """An idle connection has something to read only if the server has closed it."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return not poll.poll(0)


class Link:
    def connect(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port))

    def is_usable(self) -> bool:
        return self._socket.fileno() >= 0 and _is_quiet(self._socket.fileno())

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, timeout: float | None) -> bytes:
        if timeout != self._socket.gettimeout():
            self._socket.settimeout(timeout)
        return self._socket.recv(_PART)

    def close(self) -> None:
        self._socket.close()


class AsyncLink:
    async def connect(self, host: str, port: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader, self._writer = await asyncio.open_connection(host, port, limit=_PART)

    def is_usable(self) -> bool:
        return self._loop is asyncio.get_running_loop() and not self._writer.is_closing() and _is_quiet(self._writer.get_extra_info("socket").fileno())

    def send(self, data: bytes) -> None:
        self._writer.write(data)

    async def receive(self, timeout: float | None) -> bytes:
        # Before Python 3.12, wait_for can swallow a cancellation.
        silence = self._loop.call_later(timeout, self._reader.set_exception, TimeoutError("timed out")) if timeout else None
        try:
            return await self._reader.read(_PART)
        finally:
            if silence:
                silence.cancel()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # Its loop has ended.
            self._writer.transport.abort()
