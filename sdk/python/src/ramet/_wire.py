"""Between the API's JSON and the SDK's values. Durations are milliseconds there, and seconds here."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints
from urllib.parse import quote

from .errors import InternalError, _invalid

T = TypeVar("T")
Convert = Callable[[Any], Any]

Seconds = Annotated[float, "NAME_ms in the API"]

_HALF_A_PAIR = "has half of a surrogate pair, which UTF-8 cannot hold"


def utf8(text: str, field: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _invalid(field, _HALF_A_PAIR) from None


def ms(seconds: float | None, field: str) -> int | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise _invalid(field, f"must be a number of seconds, not {seconds!r}")
    return math.ceil(seconds * 1000)  # Upward, so that a short time does not turn into none.


def lifetime(ttl: float | None) -> dict[str, Any]:
    return {"no_ttl": True} if ttl == math.inf else {"ttl_ms": ms(ttl, "ttl")}


def segment(name: str) -> str:
    """Keeps an id from changing the route, as "", ".." or "a/b" would."""
    if not isinstance(name, str):
        raise _invalid("id", f"must be a string, not {type(name).__name__}")
    return "-" if name in ("", ".", "..") else quote(utf8(name, "id"), safe="")


def label_query(labels: Mapping[str, str] | None) -> list[str]:
    return [f"{name}={value}" for name, value in (labels or {}).items()]


def query_string(query: Mapping[str, Any]) -> str:
    pairs = [
        f"{name}={quote(utf8(str(value).lower() if isinstance(value, bool) else str(value), name), safe='')}"
        for name, values in query.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
    return "?" + "&".join(pairs) if pairs else ""


def members(value: Any) -> dict[str, Any]:
    """A dataclass or a mapping as the API names it, without what is None."""
    if isinstance(value, Mapping):
        named = dict(value)
    elif dataclasses.is_dataclass(value):
        named = {key: getattr(value, name) if key != f"{name}_ms" else ms(getattr(value, name), name) for name, key, _ in _fields(type(value))}  # type: ignore[arg-type]
    else:
        raise _invalid("body", f"cannot hold a {type(value).__name__}")
    return {key: member for key, member in named.items() if member is not None}


def encode(body: Any) -> bytes:
    return utf8(json.dumps(members(body), default=members, ensure_ascii=False, separators=(",", ":")), "body")


def decode(kind: type[T], data: Mapping[str, Any]) -> T:
    """Leaves out what a newer server has added."""
    try:
        return kind(**{name: convert(data[key]) if convert else data[key] for name, key, convert in _fields(kind) if data.get(key) is not None})  # type: ignore[arg-type]
    except (AttributeError, TypeError, ValueError) as cause:
        raise InternalError(f"the answer is no {kind.__name__}; is it from a Ramet server?") from cause


@functools.cache
def _fields(kind: type) -> list[tuple[str, str, Convert | None]]:
    hints = get_type_hints(kind, include_extras=True)
    described = []
    for field in dataclasses.fields(kind):
        hint = hints[field.name]
        if type(None) in get_args(hint):
            hint = get_args(hint)[0]
        described.append((field.name, f"{field.name}_ms" if hint == Seconds else field.name, _converter(hint)))
    return described


def _converter(hint: Any) -> Convert | None:
    if hint == Seconds:
        return lambda milliseconds: milliseconds / 1000
    if hint is datetime:
        return _time
    if get_origin(hint) is list:
        item = _converter(get_args(hint)[0])
        return item and (lambda items: [item(each) for each in items])
    return functools.partial(decode, hint) if dataclasses.is_dataclass(hint) else None  # type: ignore[arg-type]


def _time(text: str) -> datetime:
    """Python 3.10 takes no Z, and only three or six digits of a second."""
    return datetime.fromisoformat(re.sub(r"\.\d+", lambda digits: digits[0][:7].ljust(7, "0"), text).replace("Z", "+00:00"))
