"""Runs the statements of TestForkModel, and answers with a digest of all that it holds."""

import ctypes
import hashlib
import mmap
import os
import threading
import time
import traceback

PAGE = mmap.PAGESIZE
libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_void_p
regions = {}


def address(region):
    return ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(region)))


def private(name, size):
    regions[name] = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def shared(name, size):
    regions[name] = mmap.mmap(-1, size)


def segment(name, size):
    regions[name] = memoryview((ctypes.c_char * size).from_address(libc.shmat(libc.shmget(0, size, 0o600), None, 0))).cast("B")


def mapped(name, path):
    with open(path, "r+b") as file:
        regions[name] = mmap.mmap(file.fileno(), 0)


def fill(name, offset, length, value):
    regions[name][offset : offset + length] = bytes([value]) * length


def protect(name, protection):
    assert libc.mprotect(address(regions[name]), len(regions[name]), protection) == 0


def in_child(*arguments):
    if os.fork() == 0:
        fill(*arguments)
        os._exit(0)
    assert os.wait()[1] == 0


def write(path, offset, length, value):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    assert os.pwrite(fd, bytes([value]) * length, offset) == length
    os.close(fd)


def scribble():
    """Writes without pause, and checks that each place still has what it wrote last."""
    memory, fd = mmap.mmap(-1, 64 * PAGE, flags=mmap.MAP_PRIVATE), os.open("/tmp/scribble", os.O_RDWR | os.O_CREAT)
    os.truncate(fd, 64 * PAGE)
    for turn in range(10**9):
        last, now = turn.to_bytes(8), (turn + 1).to_bytes(8)
        for at in range(0, 64 * PAGE, PAGE):
            assert memory[at : at + 8] == os.pread(fd, 8, at) == last
            memory[at : at + 8] = now
            os.pwrite(fd, now, at)
        time.sleep(0.002)


def digests():
    assert scribbler.is_alive()
    found = {name: bytes(region) for name, region in regions.items()}
    for name in os.listdir():
        with open(name, "rb") as file:
            found[name] = file.read()
    return "".join(f"{name} {hashlib.sha256(found[name]).hexdigest()}\n" for name in sorted(found))


scribbler = threading.Thread(target=scribble)
scribbler.start()
while True:
    try:
        with open("/tmp/request") as request:
            exec(request.read())
        answer = digests()
    except Exception:
        answer = traceback.format_exc()
    with open("/tmp/answer", "w") as out:
        out.write(answer)
