"""Writes a local file whole, or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(target: Path, mode: int) -> Iterator[BinaryIO]:
    """The file takes the target's place once the block has ended without an error, and the data is on the disk."""
    if target.exists() and not target.is_file():  # Such as /dev/stdout, which must not be replaced.
        with open(target, "wb") as device:
            yield device
        return
    partial = target.with_name(f".ramet-{os.urandom(8).hex()}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    with contextlib.suppress(PermissionError):  # Windows opens no directory.
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
