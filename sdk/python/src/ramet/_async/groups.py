from __future__ import annotations

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from .._runtime import AsyncRepeating
from .._wire import ms, segment
from ..errors import AuthenticationError, NotFoundError, PermissionDeniedError, _invalid
from ..records import Group
from .transport import AsyncResource, Request

# The bounds of the seconds for one try at a renewal, which are otherwise a quarter of the lease.
_SHORTEST_RENEWAL, _LONGEST_RENEWAL = 1, 5
_RENEWAL_PAUSE = 1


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
        renewing = AsyncRepeating(lambda: self._try_renewal(group), after=group.lease / 4)
        try:
            yield group
        finally:
            renewing.stop()
            if id is None:
                with suppress(NotFoundError):
                    await self.delete(group.id)

    async def _try_renewal(self, group: Group) -> float | None:
        """Returns the seconds until the next try, or None if none could succeed."""
        limit = min(max(group.lease / 4, _SHORTEST_RENEWAL), _LONGEST_RENEWAL)
        try:
            await self._transport.answer(Request("POST", f"/groups/{segment(group.id)}/renew", within=limit))
        except (NotFoundError, AuthenticationError, PermissionDeniedError) as error:
            logging.getLogger("ramet").warning("group %s is no longer held: %s", group.id, error)
            return None
        except Exception:  # Nobody else would see it, and to stop would end all the members.
            return min(group.lease / 4, _RENEWAL_PAUSE)
        return group.lease / 4

    async def renew(self, id: str) -> Group:
        """Starts its lease anew."""
        return await self._transport.fetch(Group, "POST", f"/groups/{segment(id)}/renew", repeatable=True)

    async def delete(self, id: str) -> None:
        """Also deletes all its sandboxes, paused and persistent ones too."""
        await self._transport.end(f"/groups/{segment(id)}")

    async def list(self) -> list[Group]:
        """Oldest first."""
        return await self._transport.whole(Group, "/groups")
