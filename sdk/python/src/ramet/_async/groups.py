from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from .._runtime import AsyncBackground
from .._wire import ms, segment
from ..errors import NotFoundError, RametError
from ..records import Group
from .transport import AsyncResource


class AsyncGroups(AsyncResource):
    async def create(self, *, lease: float | None = None) -> Group:
        """The lease defaults to 60 seconds."""
        return await self._transport.fetch(Group, "POST", "/groups", json={"lease_ms": ms(lease, "lease")})

    @asynccontextmanager
    async def hold(self, *, lease: float | None = None) -> AsyncIterator[Group]:
        """Creates one for a `with` block, and renews its lease until that deletes it. If this program dies, the lease runs out."""
        group = await self.create(lease=lease)

        async def renew() -> None:
            with suppress(RametError):  # The sandboxes' own calls say so if the group has gone.
                await self.renew(group.id)

        renewing = AsyncBackground(renew, every=group.lease / 4)
        try:
            yield group
        finally:
            renewing.stop()
            with suppress(NotFoundError):
                await self.delete(group.id)

    async def renew(self, id: str) -> Group:
        """Starts its lease anew."""
        return await self._transport.fetch(Group, "POST", f"/groups/{segment(id)}/renew", repeatable=True)

    async def delete(self, id: str) -> None:
        """Also deletes all its sandboxes, paused and persistent ones too."""
        await self._transport.end(f"/groups/{segment(id)}")

    async def list(self) -> list[Group]:
        """Oldest first."""
        return await self._transport.whole(Group, "/groups")
