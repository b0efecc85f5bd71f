from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from .._runtime import AsyncBackground
from .._wire import ms, segment
from ..errors import NotFoundError, RametError, _invalid
from ..records import Group
from .transport import AsyncResource


class AsyncGroups(AsyncResource):
    async def create(self, *, lease: float | None = None) -> Group:
        """The lease defaults to 60 seconds."""
        return await self._transport.fetch(Group, "POST", "/groups", json={"lease_ms": ms(lease, "lease")})

    async def get(self, id: str) -> Group:
        return await self._transport.fetch(Group, "GET", f"/groups/{segment(id)}")

    @asynccontextmanager
    async def hold(self, id: str | None = None, *, lease: float | None = None) -> AsyncIterator[Group]:
        """Renews a group's lease during a `with` block. Without an `id` it creates one, and deletes that at the end. If this program dies, the lease ends."""
        if id is not None and lease is not None:
            raise _invalid("lease", "is only for a new group")
        group = await (self.create(lease=lease) if id is None else self.renew(id))

        async def renew() -> None:
            with suppress(RametError):  # The sandboxes' own calls say so if the group has gone.
                await self.renew(group.id)

        renewing = AsyncBackground(renew, every=group.lease / 4)
        try:
            yield group
        finally:
            renewing.stop()
            if id is None:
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
