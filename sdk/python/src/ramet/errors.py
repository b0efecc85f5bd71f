from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .results import Result

_Item = TypeVar("_Item")


class RametError(Exception):
    """Any failure that the SDK reports. A newer server may send a code that has no class of its own."""

    code = "internal"
    field: str | None = None
    """The part of the request that is at fault, as the HTTP API names it."""
    status: int | None = None
    """The HTTP status, unless the error came within a stream."""


class InvalidArgumentError(RametError, ValueError):
    code = "invalid_argument"


class AuthenticationError(RametError):
    code = "unauthenticated"


class PermissionDeniedError(RametError):
    code = "permission_denied"


class NotFoundError(RametError):
    code = "not_found"


class CommandNotFoundError(RametError):
    code = "command_not_found"


class ConflictError(RametError):
    code = "conflict"


class TooLargeError(RametError):
    code = "too_large"


class LimitReachedError(RametError):
    code = "limit_reached"


class RateLimitError(RametError):
    code = "rate_limited"


class NoSpaceError(RametError):
    code = "no_space"


class SandboxPausedError(RametError):
    code = "sandbox_paused"


class StateLostError(RametError):
    """The sandbox went back to its last save. `resume` goes on from there."""

    code = "state_lost"


class SandboxEndedError(RametError):
    code = "sandbox_ended"


class BadSnapshotError(RametError):
    code = "bad_snapshot"


class ImageUnavailableError(RametError):
    """The server could not fetch a part of an image from its object store."""

    code = "image_unavailable"


class UnavailableError(RametError):
    """The host is full or still starting. Try again later."""

    code = "unavailable"


class IncompleteListError(UnavailableError):
    """Behind an edge, some regions did not answer."""

    missing_regions: Sequence[str] = ()
    found: Sequence[Any] = ()
    """What the others have."""


class StoppingError(RametError):
    """The server is shutting down. Its sandboxes run on."""

    code = "stopping"


class GuestFailedError(RametError):
    code = "guest_failed"


class InternalError(RametError):
    code = "internal"


class OutputDroppedError(RametError):
    """Some output was no longer kept when it was asked for."""

    code = "output_dropped"
    result: Result | None = None
    """The outcome and the rest of the output, if that was being gathered."""


_BY_CODE = {kind.code: kind for kind in RametError.__subclasses__()}


class APIConnectionError(RametError):
    """No whole answer came. The request may have been carried out."""

    code = "connection"
    unsent = False
    """The request has certainly not reached the server."""


class CommandError(RametError):
    """A command that was run with `check` has not exited with 0."""

    code = "command_failed"
    result: Result


class AgentEndedError(RametError):
    """A coding agent's process is gone."""

    code = "agent_ended"
    exit: Result


def _refused(refusal: dict[str, Any], status: int | None = None) -> RametError:
    error = _BY_CODE.get(refusal["code"], RametError)(refusal.get("message", ""))
    error.code, error.field, error.status = refusal["code"], refusal.get("field"), status
    return error


def _whole(found: list[_Item], missing: Sequence[str]) -> list[_Item]:
    if not missing:
        return found
    error = IncompleteListError(f"the list lacks regions that did not answer: {', '.join(missing)}")
    error.missing_regions, error.found = missing, found
    raise error


def _invalid(field: str, why: str) -> RametError:
    return _refused({"code": InvalidArgumentError.code, "message": f"{field}: {why}", "field": field})
