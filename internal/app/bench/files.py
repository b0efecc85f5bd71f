"""Works on a tree of small files, and times itself.

Usage: LAYOUT COUNT STRIDE ACTION...

It handles every STRIDE-th of COUNT files, and prints JSON: each action's milliseconds, and ten paths that are spread over the tree.
"""

import json
import os
import sys
import time

SIZE = 900
layout, count, stride = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
root = os.path.abspath(layout)
numbers = range(0, count, stride)


def path_of(number: int) -> str:
    if layout == "wide":
        return f"{root}/file-{number}.js"
    return f"{root}/package-{number // 1000}/module-{number // 10}/file-{number}.js"


def content_of(path: str) -> bytes:
    line = path + "\n"
    return (line * (SIZE // len(line))).ljust(SIZE, "\n").encode()


def write() -> None:
    made = ""
    for number in numbers:
        path = path_of(number)
        directory = os.path.dirname(path)
        if directory != made:
            os.makedirs(directory, exist_ok=True)
            made = directory
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.write(descriptor, content_of(path))
        os.close(descriptor)


def bytes_below(directory: str) -> int:
    with os.scandir(directory) as entries:
        return sum(bytes_below(entry.path) if entry.is_dir() else entry.stat().st_size for entry in entries)


def walk() -> None:
    found = bytes_below(root)
    if found != SIZE * len(numbers):
        sys.exit(f"the tree has {found} bytes, and should have {SIZE * len(numbers)}")


def read() -> None:
    for number in numbers:
        path = path_of(number)
        descriptor = os.open(path, os.O_RDONLY)
        content = os.read(descriptor, 2 * SIZE)
        os.close(descriptor)
        if content != content_of(path):
            sys.exit(f"{path} holds {content[:100]!r}")


times = {}
for action in sys.argv[4:]:
    began = time.monotonic()
    {"write": write, "walk": walk, "read": read}[action]()
    times[action] = (time.monotonic() - began) * 1000
print(json.dumps({"ms": times, "spread": [path_of(number) for number in range(0, count, count // 10)]}))
