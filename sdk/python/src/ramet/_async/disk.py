"""What takes the server's disk."""

from __future__ import annotations

from typing import Any, TypeVar

from .._wire import ms
from ..records import DiskUsage, Pruned
from .transport import AsyncResource

Answer = TypeVar("Answer", DiskUsage, Pruned)


class AsyncDisk(AsyncResource):
    """Each call answers for every node of a fleet, unless it names one. A key covers its own project, and an admin key the whole server."""

    async def usage(self, *, node: str | None = None, project: str | None = None, limit: int | None = None) -> list[DiskUsage]:
        """What takes the disk, and how much of it can be freed. `limit` is the most items for each node."""
        return await self._ask_nodes(DiskUsage, "GET", "/disk", {"node": node, "project": project, "limit": limit})

    async def prune(
        self,
        *,
        dry_run: bool = False,
        unused_for: float | None = None,
        node: str | None = None,
        project: str | None = None,
        limit: int | None = None,
    ) -> list[Pruned]:
        """Frees the images, build caches and runtimes that nothing needs. It spares what has been used in the last `unused_for` seconds."""
        body = {"dry_run": dry_run, "unused_for_ms": ms(unused_for, "unused_for")}
        query = {"node": node, "project": project, "limit": limit}
        return await self._ask_nodes(Pruned, "POST", "/disk/prune", query, json=body, repeatable=True)

    async def _ask_nodes(self, kind: type[Answer], method: str, path: str, query: dict[str, Any], **options: Any) -> list[Answer]:
        first = await self._transport.fetch(kind, method, path, query=query, **options)
        others = [] if query["node"] else first.other_nodes
        return [first] + [await self._transport.fetch(kind, method, path, query=query | {"node": node}, **options) for node in others]
