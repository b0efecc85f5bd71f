from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote

from ..errors import CommandNotFoundError, ConflictError, InvalidArgumentError
from ..types import Link

if TYPE_CHECKING:
    from .sandbox import AsyncSandbox

_VIEWER_PORT = 6080


class AsyncDesktop:
    """The screen, mouse and keyboard of a sandbox of the template desktop. Points are in pixels from the top left."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self._sandbox = sandbox

    async def screenshot(self, format: Literal["png", "jpg"] = "png") -> bytes:
        return await self._do("screenshot", format)

    async def size(self) -> tuple[int, int]:
        width, height = (await self._do("size")).split()
        return int(width), int(height)

    async def move(self, x: int, y: int) -> None:
        await self._do("move", x, y)

    async def click(self, x: int, y: int, *, button: Literal["left", "middle", "right"] = "left", count: int = 1) -> None:
        await self._do("click", x, y, button, count)

    async def drag(self, x: int, y: int, to_x: int, to_y: int) -> None:
        await self._do("drag", x, y, to_x, to_y)

    async def scroll(self, x: int, y: int, direction: Literal["up", "down", "left", "right"] = "down", notches: int = 3) -> None:
        await self._do("scroll", x, y, direction, notches)

    async def type(self, text: str) -> None:
        await self._do("type", text)

    async def press(self, *keys: str) -> None:
        """Presses each in turn, such as "Enter" or "ctrl+l". If one is unknown, it presses none."""
        await self._do("press", *keys)

    async def open(self, url: str) -> None:
        """Returns once Chromium has a window. The page may still be loading."""
        await self._do("open", url)

    async def link(self, *, ttl: float | None = None) -> Link:
        """Signs a link that shows the live screen in a browser, and lets its holder use it."""
        await self._do("view")
        link = await self._sandbox.link(_VIEWER_PORT, ttl=ttl)
        site, query = link.url.split("?")
        # The full viewer needs localStorage, which a browser may deny to a frame.
        return replace(link, url=f"{site}vnc_lite.html?{query}&scale=true&path={quote(f'websockify?{query}')}")

    async def _do(self, *words: object) -> bytes:
        try:
            result = await self._sandbox.run(["ramet-desktop", *map(str, words)])
        except CommandNotFoundError:
            raise ConflictError("this sandbox has no desktop; create one from the template desktop") from None
        if refusal := {2: InvalidArgumentError, 3: ConflictError}.get(result.exit_code):
            raise refusal(result.stderr.strip().rpartition("\n")[2])
        return result.check().stdout_bytes
