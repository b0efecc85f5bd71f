"""Who may do what: secrets, keys, and each project's quota and ceiling."""

from __future__ import annotations

from collections.abc import Sequence

from .._wire import members, ms, segment
from ..records import Ceiling, Key, Quota, QuotaStatus, Scope, Secret
from .transport import AsyncResource


class AsyncSecrets(AsyncResource):
    async def set(
        self, name: str, value: str, *, hosts: Sequence[str], header: str | None = None, format: str | None = None, username: str | None = None
    ) -> Secret:
        """Stores or replaces one. A sandbox uses those that its network names.

        `hosts` are domains or *.domain, on port 443 unless they name one. `header` defaults to Authorization.
        `format` is the header's value with {secret} in it. With `username`, the secret is that user's Basic password.
        """
        body = {"value": value, "hosts": hosts, "header": header, "format": format, "username": username}
        return await self._transport.fetch(Secret, "PUT", f"/secrets/{segment(name)}", json=body, repeatable=True)

    async def delete(self, name: str) -> None:
        """From the running sandboxes too."""
        await self._transport.call("DELETE", f"/secrets/{segment(name)}")

    async def list(self) -> list[Secret]:
        return await self._transport.whole(Secret, "/secrets")


class AsyncKeys(AsyncResource):
    """These take an admin key."""

    async def create(
        self, *, project: str | None = None, name: str | None = None, admin: bool = False, scope: Scope | None = None, ttl: float | None = None
    ) -> Key:
        """Its secret cannot be had again. `project` and `ttl` default to the caller's, and a project exists once a key names it."""
        return await self._transport.fetch(
            Key, "POST", "/keys", json={"project": project, "name": name, "admin": admin, "scope": scope, "ttl_ms": ms(ttl, "ttl")}
        )

    async def revoke(self, id: str, *, keep_made: bool = False) -> None:
        """Also ends the tokens, links and streams that it has obtained, and unless `keep_made` the keys that it has made."""
        query = "?keep_made=true" if keep_made else ""
        await self._transport.end(f"/keys/{segment(id)}{query}")

    async def list(self) -> list[Key]:
        """Oldest first."""
        return await self._transport.whole(Key, "/keys")


class AsyncProjects(AsyncResource):
    """To change one takes an admin key."""

    async def quota(self, project: str) -> QuotaStatus:
        return await self._transport.fetch(QuotaStatus, "GET", f"/projects/{segment(project)}/quota")

    async def set_quota(self, project: str, quota: Quota) -> QuotaStatus:
        """Replaces it. What runs beyond it runs on."""
        return await self._transport.fetch(QuotaStatus, "PUT", f"/projects/{segment(project)}/quota", json=members(quota) | {"used": None}, repeatable=True)

    async def ceiling(self, project: str) -> Ceiling:
        return await self._transport.fetch(Ceiling, "GET", f"/projects/{segment(project)}/network")

    async def set_ceiling(self, project: str, ceiling: Ceiling) -> Ceiling:
        """Replaces it, for running sandboxes too."""
        return await self._transport.fetch(Ceiling, "PUT", f"/projects/{segment(project)}/network", json=ceiling, repeatable=True)
