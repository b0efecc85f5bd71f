from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from .._runtime import AsyncData, bytes_of
from .._wire import decode
from ..types import FileEvent, FileInfo
from .streams import AsyncDownload, AsyncSubscription, download
from .transport import AsyncTransport, Request


class AsyncFiles:
    """A sandbox's files, where a relative path begins at the user's home; or a volume's."""

    def __init__(self, transport: AsyncTransport, owner: str, user: str | None = None) -> None:
        self._transport, self._owner, self._user = transport, owner, user

    def as_user(self, user: str) -> AsyncFiles:
        """Acts with another user's permissions. What is made belongs to that user."""
        return AsyncFiles(self._transport, self._owner, user)

    async def read(self, path: str) -> bytes:
        return await self._transport.retrying(self._request("GET", "", path), self._transport.content)

    async def read_text(self, path: str) -> str:
        """Bytes that are not UTF-8 become U+FFFD."""
        return (await self.read(path)).decode(errors="replace")

    async def stream(self, path: str, *, offset: int | None = None) -> AsyncDownload:
        """Reads a file of any size."""
        return await download(self._transport, self._request("GET", "", path, offset=offset))

    async def write(self, path: str, data: AsyncData, *, mode: int | None = None, exclusive: bool = False) -> FileInfo:
        """Makes or replaces a file, and makes its parents. On an error the old content stays. Without a `mode`, it keeps its own or gets 0o644.

        With `exclusive`, it is a ConflictError if anything has that name.
        """
        request = self._request("PUT", "", path, mode=_octal(mode), exclusive=exclusive or None)
        request.data, request.repeatable = bytes_of(data) if data is None else data, not exclusive
        return await self._describe(request)

    async def stat(self, path: str) -> FileInfo:
        return await self._describe(self._request("GET", "/stat", path))

    async def mkdir(self, path: str, *, mode: int | None = None) -> FileInfo:
        """Makes a directory and its parents, unless it is there. Its `mode` defaults to 0o755."""
        request = self._request("POST", "/mkdir", path, mode=_octal(mode))
        request.repeatable = True
        return await self._describe(request)

    async def move(self, path: str, destination: str) -> FileInfo:
        return await self._describe(self._request("POST", "/move", path, destination=destination))

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        """Removes a file or an empty directory, or with `recursive` any directory."""
        await self._transport.retrying(self._request("DELETE", "", path, recursive=recursive), self._transport.answer)

    async def read_tar(self, path: str) -> AsyncDownload:
        """Reads what is in a directory as tar. The sandbox chose the names in it, so unpack it with care."""
        return await download(self._transport, self._request("GET", "/archive", path))

    async def write_tar(self, path: str, archive: AsyncData) -> FileInfo:
        """Unpacks tar into a directory, which it makes."""
        request = self._request("PUT", "/archive", path)
        request.data = archive
        return await self._describe(request)

    async def watch(self, path: str, *, recursive: bool = False) -> AsyncSubscription[FileEvent]:
        """Returns once the watch is in place. It ends by itself when the path is gone. A volume cannot be watched."""

        async def events(request: Request) -> AsyncGenerator[FileEvent | None, None]:
            async with aclosing(self._transport.lines(request, ("end",))) as lines:
                async for line in lines:
                    if line["type"] != "end":
                        yield None if line["type"] == "ready" else decode(FileEvent, line)

        request = self._request("GET", "/watch", path, recursive=recursive)
        return await self._transport.retrying(request, lambda _: AsyncSubscription[FileEvent]._open(events(request)))

    async def list(self, path: str = ".", *, recursive: bool = False) -> list[FileInfo]:
        request = self._request("GET", "/list", path, recursive=recursive)
        return await self._transport.whole(FileInfo, request.path, request.query, key="files")

    def _request(self, method: str, route: str, path: str, **more: Any) -> Request:
        return Request(method, f"{self._owner}/files{route}", {"path": path, "user": self._user, **more})

    async def _describe(self, request: Request) -> FileInfo:
        return decode(FileInfo, await self._transport.retrying(request, self._transport.answer))


def _octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:04o}"
