"""What threads and asyncio do in different ways. Each thing is here twice, by the names that unasync.py maps."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Hashable, Iterable
from typing import IO, Any, TypeVar

from ._wire import utf8
from .errors import _invalid

T = TypeVar("T")

Data = str | bytes | bytearray | memoryview | os.PathLike[str] | IO[bytes] | IO[str] | Iterable[bytes | str]
"""Something to send. Text goes as UTF-8, and a pathlib.Path stands for that local file's content."""
AsyncData = Data | AsyncIterable[bytes | str]

WHOLE = (str, bytes, bytearray, memoryview)
_PART = 1 << 20

sleep = time.sleep
async_sleep = asyncio.sleep


def bytes_of(data: object) -> bytes:
    if not isinstance(data, WHOLE):
        raise _invalid("data", f"must be text, bytes, a file or an iterable of those, not {type(data).__name__}")
    return utf8(data, "data") if isinstance(data, str) else bytes(data)


def parts(data: Any) -> Generator[bytes, None, None]:
    if isinstance(data, os.PathLike):
        with open(data, "rb") as file:
            yield from parts(file)
    elif hasattr(data, "read"):
        read = getattr(data, "read1", data.read)  # A pipe gives what it has, without waiting for more.
        while part := read(_PART):
            yield bytes_of(part)
    elif isinstance(data, Iterable) and not isinstance(data, (*WHOLE, dict)):
        yield from map(bytes_of, data)
    else:
        yield bytes_of(data)


async def async_parts(data: AsyncData) -> AsyncGenerator[bytes, None]:
    if isinstance(data, AsyncIterable):
        async for each in data:
            yield bytes_of(each)
    elif isinstance(data, WHOLE):
        yield bytes_of(data)
    else:
        blocking = parts(data)
        while (part := await asyncio.to_thread(next, blocking, None)) is not None:
            yield part


class Background:
    """Does work once. A thread cannot be stopped, so it ends with its work."""

    def __init__(self, work: Callable[[], object]) -> None:
        threading.Thread(target=work, name="ramet", daemon=True).start()

    def stop(self) -> None:
        pass


class Repeating:
    """Does work again and again, until it is stopped. The work returns the seconds until the next time, or None to end."""

    def __init__(self, work: Callable[[], float | None], after: float) -> None:
        self._stopped = threading.Event()

        def run() -> None:
            pause: float | None = after
            while pause is not None and not self._stopped.wait(pause):
                pause = work()

        Background(run)

    def stop(self) -> None:
        self._stopped.set()


_tasks: set[asyncio.Future[Any]] = set()


def _keep(work: Awaitable[Any]) -> asyncio.Future[Any]:
    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class AsyncBackground:
    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self._task = _keep(work())

    def stop(self) -> None:
        self._task.cancel()


class AsyncRepeating(AsyncBackground):
    def __init__(self, work: Callable[[], Awaitable[float | None]], after: float) -> None:
        async def run() -> None:
            pause: float | None = after
            while pause is not None:
                await asyncio.sleep(pause)
                pause = await work()

        super().__init__(run)


def notify(callback: Callable[[T], object], value: T) -> None:
    callback(value)


async def async_notify(callback: Callable[[T], object], value: T) -> None:
    if inspect.isawaitable(outcome := callback(value)):
        await outcome


def clean_up(work: Callable[[], object]) -> None:
    """Hides a failure, since the caller's own error matters more."""
    with contextlib.suppress(Exception):
        work()


async def async_clean_up(work: Callable[[], Awaitable[object]]) -> None:
    """Goes on even if the caller is cancelled again."""

    async def run() -> None:
        with contextlib.suppress(Exception):
            await work()

    await asyncio.shield(_keep(run()))


_shared: dict[Hashable, Any] = {}


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """One for each process, since a forked one must not use its parent's connections."""
    key = (os.getpid(), key)
    found: T = _shared.get(key) or _shared.setdefault(key, make())
    return found


async def async_shared(key: Hashable, make: Callable[[], T]) -> T:
    """One for each event loop, which closes it as it shuts its generators down."""
    key = (asyncio.get_running_loop(), key)

    async def lifetime(made: Any) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            del _shared[key]
            await made.close()

    if key not in _shared:
        made = make()
        _shared[key] = (made, lifetime(made))
        await anext(_shared[key][1])
    found: T = _shared[key][0]
    return found
