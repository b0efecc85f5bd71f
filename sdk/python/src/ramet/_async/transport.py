"""Sends requests, and sends them again where that is safe."""

from __future__ import annotations

import json
import math
import os
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urljoin

import httpx

from .._forks import disown_after_fork, disown_pools
from .._runtime import WHOLE, AsyncData, async_clean_up, async_parts, async_sleep, bytes_of
from .._settings import find_key, find_url, has_shortcut, http_options
from .._wire import decode, encode, query_string
from ..errors import (
    APIConnectionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    RametError,
    RateLimitError,
    StoppingError,
    _invalid,
    _refused,
    _whole,
)
from .shortcut import SMALL, AsyncShortcut

T = TypeVar("T")
Line = dict[str, Any]

# A pull or a long queue may take any time to answer. A stream sends a keepalive every 15 seconds.
_PATIENT = httpx.Timeout(None, connect=10).as_dict()
_STREAM_SILENCE = 60
_LONGEST_PAUSE = 1


@dataclass
class Request:
    method: str
    path: str
    """Below /api/v1, but for /healthz."""
    query: dict[str, Any] = field(default_factory=dict)
    json: Any = None
    data: AsyncData | None = None
    """A stream is never sent twice."""
    idempotency_key: str | None = None
    repeatable: bool = False
    """This, or a key, says that to send the request twice does no harm."""
    upgrade: str | None = None
    feed: bool = False
    """Marks a part of what a process is fed."""
    within: float | None = None
    """How many seconds to wait for an answer, and to go on trying."""


def key_or_new(idempotency_key: str | None = None) -> str:
    if idempotency_key and not (idempotency_key.isascii() and idempotency_key.isprintable() and idempotency_key == idempotency_key.strip()):
        raise _invalid("idempotency_key", "must be printable ASCII, with no space at either end")
    return idempotency_key or os.urandom(16).hex()


class AsyncBackoff:
    """The waits between the tries of one request."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
        self.reset()

    def reset(self) -> None:
        """Only tries that get nowhere count against the time."""
        self._pause = 0.01
        self._give_up_at: float | None = None
        self._opened_at = math.inf

    def opened(self) -> None:
        """A stream that stays open from now has got somewhere too, even if it is quiet."""
        self._opened_at = time.monotonic()

    async def wait(self, error: RametError, request: Request) -> None:
        """Raises the error unless the request may be sent again."""
        harmless = request.method == "GET" or request.idempotency_key or request.repeatable
        undone = isinstance(error, RateLimitError) or (isinstance(error, APIConnectionError) and error.unsent)
        again = (harmless or undone) and (request.data is None or isinstance(request.data, (*WHOLE, os.PathLike)))
        if time.monotonic() - self._opened_at > _LONGEST_PAUSE:
            self.reset()
        self._opened_at = math.inf
        self._give_up_at = self._give_up_at or time.monotonic() + min(self._transport.retry_for, request.within or math.inf)
        if not again or not self._transport.may_come_back(error) or time.monotonic() >= self._give_up_at:
            raise error
        await async_sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


class AsyncTransport:
    def __init__(self, url: str | None, api_key: str | None, retry_for: float, http: httpx.AsyncClient | None) -> None:
        self.url = find_url(url, api_key)
        self.retry_for = retry_for
        self.http = http or httpx.AsyncClient(**http_options(self.url))
        self.shortcut = AsyncShortcut(httpx.URL(self.url)) if not http and has_shortcut(self.url) else None
        self._key = find_key(self.url, api_key)
        # Until the server has answered, a failure more likely means a wrong URL than a restart.
        self._reached = False
        disown_after_fork(self)

    def disown(self) -> object:
        return disown_pools(self.http), self.shortcut and self.shortcut.disown()

    async def close(self) -> None:
        if self.shortcut:
            self.shortcut.close()
        await self.http.aclose()

    def may_come_back(self, error: RametError) -> bool:
        return isinstance(error, StoppingError | RateLimitError) or (isinstance(error, APIConnectionError) and self._reached)

    async def retrying(self, request: Request, attempt: Callable[[Request], Awaitable[T]]) -> T:
        backoff = AsyncBackoff(self)
        while True:
            try:
                return await attempt(request)
            except RametError as error:
                await backoff.wait(error, request)

    async def call(self, method: str, path: str, **options: Any) -> Any:
        return await self.retrying(Request(method, path, **options), self.answer)

    async def fetch(self, kind: type[T], method: str, path: str, **options: Any) -> T:
        return decode(kind, await self.call(method, path, **options))

    async def end(self, path: str) -> None:
        """Deletes something. If a second try finds that gone, the one whose answer was lost did it."""
        unsure = False

        async def attempt(request: Request) -> None:
            nonlocal unsure
            try:
                await self.answer(request)
            except RametError as error:
                if not (unsure and isinstance(error, NotFoundError)):
                    unsure = unsure or not isinstance(error, RateLimitError)
                    raise

        await self.retrying(Request("DELETE", path, repeatable=True), attempt)

    async def abandon(self, sandbox_path: str, start: Request) -> None:
        """Cancels a command or a cell for a caller that is leaving, and so does not wait for long."""
        body = {"idempotency_key": start.idempotency_key}
        await async_clean_up(lambda: self.call("POST", f"{sandbox_path}/cancel", json=body, repeatable=True, within=5))

    async def pages(self, path: str, query: Mapping[str, Any], cursor: str = "after") -> AsyncGenerator[Line, None]:
        query = {"limit": 1000, **query}
        while True:
            page = await self.call("GET", path, query=query)
            yield page
            if not page.get("next"):
                return
            query[cursor] = page["next"]

    async def all(self, kind: type[T], path: str, query: Mapping[str, Any] | None = None, cursor: str = "after") -> list[T]:
        """Every page of a list, whose key is the last word of its route."""
        pages = [page async for page in self.pages(path, query or {}, cursor)]
        found = [decode(kind, item) for page in pages for item in page[path.rpartition("/")[2]] or ()]
        return _whole(found, [name for page in pages for name in page.get("missing_regions", ())])

    async def whole(self, kind: type[T], path: str, query: Mapping[str, Any] | None = None, key: str = "") -> list[T]:
        """The same for a list that has no pages."""
        answer = await self.call("GET", path, query=query or {})
        return _whole([decode(kind, item) for item in answer[key or path.rpartition("/")[2]] or ()], answer.get("missing_regions", ()))

    async def answer(self, request: Request) -> Any:
        content = await self.content(request)
        return self._parse(content) if content else None

    async def content(self, request: Request) -> bytes:
        return await self._read(await self.open(request))

    async def lines(self, request: Request, last: tuple[str, ...], opened: Callable[[], None] | None = None) -> AsyncGenerator[Line, None]:
        """One try at a stream, which is whole only if it ends with a line of one of the `last` types."""
        async with aclosing(await self.open(request, _STREAM_SILENCE)) as response:
            if opened:
                opened()
            begun: list[bytes] = []
            final = None
            try:
                async with aclosing(self.parts(response)) as parts:
                    async for part in parts:  # To its very end, which lets the connection be used again.
                        *texts, rest = part.split(b"\n")
                        for text in texts:
                            line = self._line(b"".join([*begun, text]))
                            begun.clear()
                            if line["type"] in last:
                                final = line
                            elif line["type"] != "keepalive":
                                yield line
                        begun.append(rest)
            except APIConnectionError:
                if not final:
                    raise
        if not final:
            raise self.broken("the stream was cut off")
        yield final

    async def parts(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        with self._guard():
            async for part in response.aiter_bytes():
                yield part

    async def open(self, request: Request, silence: float | None = None) -> httpx.Response:
        """One try, whose answer the caller reads and closes. `silence` bounds the gaps in its body."""
        self._key = self._key or find_key(self.url, None)  # The server may not have left one before.
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        content: Any = None
        if request.json is not None:
            content, headers["Content-Type"] = encode(request.json), "application/json"
        elif request.data is not None:
            content = bytes_of(request.data) if isinstance(request.data, WHOLE) else async_parts(request.data)
            headers["Content-Type"] = "application/octet-stream"
        if request.idempotency_key:
            headers["Idempotency-Key"] = request.idempotency_key
        if request.feed:
            headers["Ramet-Feed"] = "true"
        if request.upgrade:
            headers |= {"Connection": "Upgrade", "Upgrade": request.upgrade}
        timeout = httpx.Timeout(request.within).as_dict() if request.within else dict(_PATIENT)
        target = ("" if request.path == "/healthz" else "/api/v1") + request.path + query_string(request.query)
        with self._guard():
            if self.shortcut and request.data is None and not request.upgrade and len(target) + len(content or b"") < SMALL and not self.http.is_closed:
                response = await self.shortcut.send(request.method, target, headers, content or b"", timeout)
            else:
                outgoing = self.http.build_request(request.method, self.url + target, headers=headers, content=content, extensions={"timeout": timeout})
                response = await self.http.send(outgoing, stream=True, follow_redirects=False)
        timeout["read"] = request.within or silence  # It is looked up again for the body.
        refusal = self._refusal(response, await self._read(response)) if response.status_code >= 300 else None
        self._reached = self._reached or not isinstance(refusal, APIConnectionError)
        if refusal:
            raise refusal
        return response

    def broken(self, why: object) -> APIConnectionError:
        return APIConnectionError(f"no answer from the server at {self.url}: {str(why) or type(why).__name__}")

    async def _read(self, response: httpx.Response) -> bytes:
        async with aclosing(response):
            with self._guard():
                return await response.aread()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except httpx.InvalidURL as cause:
            raise _invalid("request", str(cause)) from None
        except httpx.TransportError as cause:
            error = self.broken(cause)
            error.unsent = isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
            raise error from cause

    def _parse(self, text: bytes) -> Line:
        try:
            parsed = json.loads(text)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise InternalError(f"{self.url} did not answer with JSON; is it a Ramet server?")
        return parsed

    def _line(self, text: bytes) -> Line:
        line = self._parse(text)
        refusal = line.get("failure") or line.get("error")
        if refusal and "code" in refusal:  # A cell's own error has none.
            raise _refused(refusal)
        return line

    def _refusal(self, response: httpx.Response, body: bytes) -> RametError:
        status = response.status_code
        if status < 400 and "Location" in response.headers:
            return self._redirection(status, response.headers["Location"])
        try:
            refusal = self._parse(body)
        except InternalError:
            refusal = {}
        if isinstance(refusal.get("code"), str):
            return _refused(refusal, status)
        if 502 <= status <= 504:
            return self.broken(f"a proxy answered {status}")
        return _refused({"code": InternalError.code, "message": f"{self.url} answered {status}; is it a Ramet server?"}, status)

    def _redirection(self, status: int, location: str) -> RametError:
        """To follow one would turn a write into a GET, or take the key to another server."""
        with suppress(ValueError):
            location = urljoin(self.url, location)
        server = re.sub(r"(/api/v1/|/healthz$|[?#]).*", "", location)
        message = f"{self.url} redirects to {server:.200}, and no redirect is followed; if that is your server, use it as the URL, such as in RAMET_URL"
        return _refused({"code": InvalidArgumentError.code, "message": message, "field": "url"}, status)


class AsyncResource:
    """One kind of thing on a server."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
