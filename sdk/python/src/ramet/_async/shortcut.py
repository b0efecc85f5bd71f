"""Sends small requests to a server on this host, where httpx's pool would take a third of a call's time. It uses httpx's own parser."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from typing import Any

import h11
import httpx

from .._link import AsyncBody, AsyncLink
from .._settings import IDLE_CONNECTIONS

SMALL = 16 << 10
"""A socket takes this many bytes at once, so no answer can come in the middle of them."""


class AsyncShortcut:
    def __init__(self, url: httpx.URL) -> None:
        self._host, self._port, self._netloc, self._prefix = url.host, url.port or 80, url.netloc, url.raw_path.decode().rstrip("/")
        self._idle: list[AsyncLink] = []
        self._open: set[AsyncLink] = set()

    async def send(self, method: str, target: str, headers: Mapping[str, str], content: bytes, timeout: Mapping[str, float | None]) -> httpx.Response:
        """The caller closes the answer."""
        fields: list[Any] = [("Host", self._netloc), ("Content-Length", str(len(content))), *headers.items()]
        parser = h11.Connection(h11.CLIENT)
        head = parser.send(h11.Request(method=method, target=self._prefix + target, headers=fields))
        exchange = _Exchange(self, await self._take(), parser, timeout)
        try:
            answer = await exchange.begin(head + content)
            return httpx.Response(answer.status_code, headers=list(answer.headers) if answer.status_code >= 300 else None, stream=exchange)
        except BaseException:
            await exchange.aclose()
            raise

    async def _take(self) -> AsyncLink:
        while True:
            try:
                link = self._idle.pop()  # In one step, since threads share the list.
            except IndexError:
                break
            if link.is_usable():
                return link
            self.release(link, False)
        link = AsyncLink()
        try:
            await link.connect(self._host, self._port)
        except OSError as cause:
            raise httpx.ConnectError(str(cause)) from cause
        self._open.add(link)
        return link

    def release(self, link: AsyncLink, reusable: bool) -> None:
        if link not in self._open:
            return
        if reusable and len(self._idle) < IDLE_CONNECTIONS:
            self._idle.append(link)
        else:
            self._open.discard(link)
            link.close()

    def disown(self) -> object:
        links = self._open
        self._idle, self._open = [], set()
        return links

    def close(self) -> None:
        for link in list(self._open):
            self.release(link, False)


class _Exchange(AsyncBody):
    """One request on a link, and the body of its answer."""

    def __init__(self, owner: AsyncShortcut, link: AsyncLink, parser: h11.Connection, timeout: Mapping[str, float | None]) -> None:
        self._owner, self._link, self._parser, self._timeout = owner, link, parser, timeout

    async def begin(self, request: bytes) -> h11.Response:
        try:
            self._link.send(request)
        except OSError as cause:
            raise httpx.WriteError(str(cause)) from cause
        while not isinstance(event := await self._next(), h11.Response):
            pass
        return event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        self._owner.release(self._link, self._parser.their_state is h11.DONE and not self._parser.trailing_data[0])

    async def _next(self) -> object:
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                received = await self._link.receive(self._timeout["read"])
                if not received and self._parser.their_state is h11.SEND_RESPONSE:
                    raise httpx.ReadError("it has closed the connection")
                self._parser.receive_data(received)
        except (OSError, h11.ProtocolError) as cause:
            raise httpx.ReadError(str(cause)) from cause
        return event
