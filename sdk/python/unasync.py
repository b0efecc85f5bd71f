"""Writes the blocking client, src/ramet/_sync, from the one for asyncio. Given two paths, it converts that file instead."""

import re
import shutil
import sys
from pathlib import Path

RULES = [
    (r"\b(async|await) ", ""),
    (r"\bAsync(?=[A-Z])", ""),
    (r"async_|\basync(?=contextmanager)", ""),
    (r"\b__a(enter|exit|iter|next)__\b", r"__\1__"),
    (r"\ba(close|closing|next|read|iter_bytes)\b", r"\1"),
    (r"\bStopAsyncIteration\b", "StopIteration"),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
]


def unasync(source: str) -> str:
    for pattern, replacement in RULES:
        source = re.sub(pattern, replacement, source)
    return source


def write_blocking_client() -> None:
    package = Path(__file__).parent / "src" / "ramet"
    shutil.rmtree(package / "_sync", ignore_errors=True)
    (package / "_sync").mkdir()
    for module in (package / "_async").glob("*.py"):
        made = f"# Made from _async/{module.name}, which is the one to edit.\n" + unasync(module.read_text("utf-8"))
        (package / "_sync" / module.name).write_text(made, "utf-8")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(unasync(Path(sys.argv[1]).read_text("utf-8")), "utf-8")
    else:
        write_blocking_client()
