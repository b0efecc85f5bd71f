"""What outlives a sandbox: snapshots, volumes, artifacts and the archive."""

from __future__ import annotations

from .._runtime import AsyncData
from .._wire import ms, segment
from ..records import ArchiveStatus, Artifact, ChangedFile, Snapshot, Volume
from ..types import Link
from .files import AsyncFiles
from .streams import AsyncDownload, download
from .transport import AsyncResource, Request


class AsyncSnapshots(AsyncResource):
    async def get(self, id: str) -> Snapshot:
        return await self._transport.fetch(Snapshot, "GET", f"/snapshots/{segment(id)}")

    async def files(self, id: str) -> list[ChangedFile]:
        """Lists what it has changed, without starting a sandbox."""
        return await self._transport.whole(ChangedFile, f"/snapshots/{segment(id)}/files")

    async def export(self, id: str, *, without_image: bool = False, with_variables: bool = False, with_memory: bool = False) -> AsyncDownload:
        """Reads its files as one file. `without_image` is for a server that has its template's image.

        `with_memory` includes its programs and their memory, and so its variables and all else that they have seen.
        """
        query = {"without_image": without_image, "with_variables": with_variables, "with_memory": with_memory}
        return await download(self._transport, Request("GET", f"/snapshots/{segment(id)}/export", query))

    async def import_(self, data: AsyncData, *, name: str | None = None) -> Snapshot:
        """Stores an export. Without an admin key it takes only the files."""
        return await self._transport.fetch(Snapshot, "POST", "/snapshots", query={"name": name}, data=data)

    async def archive(self, id: str) -> Snapshot:
        """Moves it to the server's archive now."""
        return await self._transport.fetch(Snapshot, "POST", f"/snapshots/{segment(id)}/archive", repeatable=True)

    async def delete(self, id: str) -> None:
        """Harms no sandbox that was made from it."""
        await self._transport.end(f"/snapshots/{segment(id)}")

    async def list(self) -> list[Snapshot]:
        """Newest first."""
        return await self._transport.all(Snapshot, "/snapshots")


class AsyncVolumes(AsyncResource):
    async def create(self, name: str, *, size_mib: int | None = None) -> Volume:
        """Its size defaults to 10 GiB."""
        return await self._transport.fetch(Volume, "POST", "/volumes", json={"name": name, "size_mib": size_mib})

    async def get(self, name: str) -> Volume:
        return await self._transport.fetch(Volume, "GET", f"/volumes/{segment(name)}")

    def files(self, name: str) -> AsyncFiles:
        """Its files, without a sandbox. Paths begin at its root, and follow no link."""
        return AsyncFiles(self._transport, f"/volumes/{segment(name)}")

    async def resize(self, name: str, size_mib: int) -> Volume:
        """Removes nothing, even if it holds more."""
        return await self._transport.fetch(Volume, "PATCH", f"/volumes/{segment(name)}", json={"size_mib": size_mib}, repeatable=True)

    async def delete(self, name: str, *, force: bool = False) -> None:
        """It takes `force` for one that is mounted. Those sandboxes go on, and find the mount stale."""
        await self._transport.call("DELETE", f"/volumes/{segment(name)}", query={"force": force})

    async def list(self) -> list[Volume]:
        return await self._transport.whole(Volume, "/volumes")


class AsyncArtifacts(AsyncResource):
    async def get(self, id: str) -> Artifact:
        return await self._transport.fetch(Artifact, "GET", f"/artifacts/{segment(id)}")

    async def read(self, id: str) -> bytes:
        return await self._transport.retrying(Request("GET", f"/artifacts/{segment(id)}/content"), self._transport.content)

    async def stream(self, id: str) -> AsyncDownload:
        return await download(self._transport, Request("GET", f"/artifacts/{segment(id)}/content"))

    async def link(self, id: str, *, ttl: float | None = None) -> Link:
        """Lets anyone read it, by default for an hour."""
        return await self._transport.fetch(Link, "POST", f"/artifacts/{segment(id)}/links", json={"ttl_ms": ms(ttl, "ttl")}, repeatable=True)

    async def delete(self, id: str) -> None:
        """Also ends its links."""
        await self._transport.end(f"/artifacts/{segment(id)}")

    async def list(self, *, sandbox: str | None = None) -> list[Artifact]:
        """The project's or one sandbox's, newest first."""
        return await self._transport.all(Artifact, "/artifacts", {"sandbox": sandbox})


class AsyncArchive(AsyncResource):
    """The server's cold storage. It takes an admin key."""

    async def status(self) -> ArchiveStatus:
        return await self._transport.fetch(ArchiveStatus, "GET", "/archive")

    async def rotate_key(self) -> ArchiveStatus:
        """What it holds is encrypted anew in the background."""
        return await self._transport.fetch(ArchiveStatus, "POST", "/archive/rotate")
