"""Answers with the first byte of three pages: one marked MADV_WIPEONFORK, one unmarked again, and one that the first grew by."""

import errno
import mmap
import os
import socket

WIPE, KEEP, PAGE = 18, 19, mmap.PAGESIZE

try:
    mmap.mmap(-1, PAGE, mmap.MAP_SHARED).madvise(WIPE)
    raise SystemExit("a shared page was marked")
except OSError as error:
    assert error.errno == errno.EINVAL

kept, wiped = (mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE) for _ in range(2))
kept.madvise(WIPE)
kept.madvise(KEEP)
wiped.madvise(WIPE)
wiped.resize(2 * PAGE)


def fill():
    wiped[0], kept[0], wiped[PAGE] = 1, 1, 1


def show():
    return f"{wiped[0]}{kept[0]}{wiped[PAGE]}"


fill()
if os.fork() == 0:
    os._exit(show() != "010")
assert os.wait()[1] == 0, "fork(2) did not wipe the pages"

listener = socket.socket(socket.AF_UNIX)
listener.bind("/tmp/pages.socket")
listener.listen()
while True:
    with listener.accept()[0] as connection:
        connection.sendall(show().encode())
    fill()
