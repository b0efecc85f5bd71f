from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from .._wire import decode, segment
from ..errors import RametError
from ..records import Event, Webhook
from .streams import AsyncSubscription
from .transport import AsyncBackoff, AsyncResource, Request


class AsyncEvents(AsyncResource):
    async def follow(self, *, sandbox: str | None = None, types: Sequence[str] | None = None, after: str | None = None) -> AsyncSubscription[Event]:
        """Returns once all later events will be seen. It misses none, even if the server restarts."""
        return await AsyncSubscription[Event]._open(self._read(Request("GET", "/events/stream", {"sandbox": sandbox, "type": types, "after": after})))

    async def list(self, *, sandbox: str | None = None, types: Sequence[str] | None = None, after: str | None = None) -> list[Event]:
        """Those that the server still has, oldest first. `after` is the id of one."""
        return await self._transport.all(Event, "/events", {"sandbox": sandbox, "type": types, "after": after})

    async def _read(self, request: Request) -> AsyncGenerator[Event | None, None]:
        backoff, ready = AsyncBackoff(self._transport), False
        while True:
            try:
                async with aclosing(self._transport.lines(request, (), backoff.opened)) as lines:
                    async for line in lines:
                        request.query["after"] = line.get("id") or request.query["after"]
                        if line["type"] != "ready":
                            backoff.reset()
                            yield decode(Event, line)
                        elif not ready:
                            ready = True
                            yield None
            except RametError as error:
                await backoff.wait(error, request)


class AsyncWebhooks(AsyncResource):
    async def create(self, url: str, *, types: Sequence[str] | None = None) -> Webhook:
        """Has the project's events of some types, by default of all, sent to a URL."""
        return await self._transport.fetch(Webhook, "POST", "/webhooks", json={"url": url, "types": types})

    async def retry(self, id: str) -> None:
        """Sends now all that is pending or was given up."""
        await self._transport.call("POST", f"/webhooks/{segment(id)}/retry", repeatable=True)

    async def delete(self, id: str) -> None:
        """Also drops what it has not been sent."""
        await self._transport.end(f"/webhooks/{segment(id)}")

    async def list(self) -> list[Webhook]:
        return await self._transport.whole(Webhook, "/webhooks")
