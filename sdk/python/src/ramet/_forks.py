"""Gives a forked process connections of its own. On its parent's, each would get the other's answers."""

from __future__ import annotations

import os
import weakref
from typing import Protocol

import httpx


class Connected(Protocol):
    def disown(self) -> object:
        """Forgets its connections without closing them, and returns what holds them."""


_connected: weakref.WeakSet[Connected] = weakref.WeakSet()
# To close one, or to let it be collected, would take it out of the parent's event loop too.
_inherited: list[object] = []


def disown_after_fork(connected: Connected) -> None:
    _connected.add(connected)


def disown_pools(http: httpx.Client | httpx.AsyncClient) -> object:
    """httpx has no call for this, and a caller's client cannot be made again with its settings. So this empties the pools of httpcore 1."""
    held = []
    for transport in (http._transport, *http._mounts.values()):
        pool = getattr(transport, "_pool", None)
        if pool is None:
            continue
        held.append(dict(vars(pool)))
        pool._connections, pool._requests = [], []
        if lock := getattr(pool, "_optional_thread_lock", None):  # A thread that the child lacks may hold it.
            pool._optional_thread_lock = type(lock)()
    return held


def _disown_all() -> None:
    _inherited.extend(connected.disown() for connected in list(_connected))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
