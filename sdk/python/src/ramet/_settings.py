"""Where the server is, and with which key."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import re
import select
import ssl
from pathlib import Path
from typing import Any

import httpx

from .errors import _invalid

DEFAULT_URL = "http://127.0.0.1:7070"
ADMIN_KEY_FILE = Path("/var/lib/ramet/api-key")
IDLE_CONNECTIONS = 32


def from_environment() -> tuple[str | None, str | None]:
    return os.environ.get("RAMET_URL"), os.environ.get("RAMET_API_KEY")


def _local_server() -> dict[str, str]:
    """What a server leaves for the user who has started it through sudo."""
    try:
        return dict(json.loads((Path.home() / ".config/ramet/local.json").read_bytes()))
    except (OSError, RuntimeError, TypeError, ValueError):
        return {}


def _given_key(given: str | None) -> str:
    return (given or from_environment()[1] or "").strip()


def find_url(given: str | None, key: str | None) -> str:
    """A key that is given goes to no URL from a file, which may be stale."""
    asked = (given or from_environment()[0] or (not _given_key(key) and _local_server().get("url")) or "").strip() or DEFAULT_URL
    url = (asked if "://" in asked else f"http://{asked}").rstrip("/")
    with contextlib.suppress(httpx.InvalidURL):
        if re.fullmatch(r"https?://[^?#@\s]+", url) and httpx.URL(url).host:
            return url
    raise _invalid("url", "must look like http://HOST:PORT or https://HOST")


def find_key(url: str, given: str | None) -> str:
    """A key from a file goes to no other server than its own."""
    key = _given_key(given)
    if not key and url == DEFAULT_URL:
        with contextlib.suppress(OSError):  # The server says so if a key is missing.
            key = ADMIN_KEY_FILE.read_text().strip()
    if not key and (local := _local_server()).get("url") == url:
        key = local.get("api_key", "")
    if not re.fullmatch(r"[!-~]*", key):
        raise _invalid("api_key", "has a character that no key has")
    return key


def http_options(url: str) -> dict[str, Any]:
    # Each running command holds a connection, so a limit on those would make the next call wait for ever.
    options: dict[str, Any] = {"limits": httpx.Limits(max_connections=None, max_keepalive_connections=IDLE_CONNECTIONS, keepalive_expiry=90)}
    if _is_local(httpx.URL(url).host):
        options["mounts"] = {"all://": None, "http://": None, "https://": None}  # No proxy is to see the key.
        if url.startswith("http:"):
            options |= {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}  # To load the authorities takes longer than a create.
    return options


def has_shortcut(url: str) -> bool:
    return url.startswith("http:") and _is_local(httpx.URL(url).host) and hasattr(select, "poll")


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
