"""Things to loop over, which hold a connection until they end or are closed."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from typing_extensions import Self

from .._saving import replacing
from .transport import AsyncTransport, Request

T = TypeVar("T")


class AsyncClosing(ABC):
    """A `with` block closes it."""

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncReader(AsyncClosing, Generic[T]):
    """Begins with its first loop. Only that loop, or the `with` block around it, holds the generator, so that to leave it closes that."""

    _reading: weakref.ref[AsyncGenerator[T, None]] | None = None

    @abstractmethod
    def _read(self) -> AsyncGenerator[T, None]: ...

    def __aiter__(self) -> AsyncGenerator[T, None]:
        reading = (self._reading and self._reading()) or self._read()
        self._reading = weakref.ref(reading)
        return reading

    async def __aenter__(self) -> Self:
        self._held: object = self.__aiter__()
        return self

    async def close(self) -> None:
        if reading := self._reading and self._reading():
            self._held = None
            await reading.aclose()


class AsyncSubscription(AsyncClosing, AsyncIterator[T]):
    """Is already open, so that it misses nothing before its loop begins."""

    def __init__(self, items: AsyncGenerator[Any, None]) -> None:
        self._items = cast("AsyncGenerator[T, None]", items)

    @classmethod
    async def _open(cls, items: AsyncGenerator[T | None, None]) -> Self:
        """The generator's first value only says that it is ready."""
        await anext(items)
        return cls(items)

    async def __anext__(self) -> T:
        return await anext(self._items)

    async def close(self) -> None:
        await self._items.aclose()


class AsyncDownload(AsyncSubscription[bytes]):
    """Bytes of any size, in parts."""

    async def save(self, path: str | os.PathLike[str], *, mode: int = 0o600) -> None:
        """Writes them to a local file, which is made or replaced only once they are whole. They may hold secrets, so by default only you can read it."""
        try:
            with replacing(Path(path), mode) as file:
                async for part in self:
                    file.write(part)
        finally:
            await self.close()


async def download(transport: AsyncTransport, request: Request) -> AsyncDownload:
    async def read() -> AsyncGenerator[bytes | None, None]:
        async with aclosing(await transport.retrying(request, transport.open)) as response, aclosing(transport.parts(response)) as parts:
            yield None
            async for part in parts:
                yield part

    return await AsyncDownload._open(read())
