"""Checks sparse files in a directory. `before` makes a file with holes, and `after` changes it, also in a fork."""

import ctypes
import errno
import mmap
import os
import subprocess
import sys
import time

KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 1, 2, 8, 16
PAGE, MIB = 4096, 1 << 20
libc = ctypes.CDLL(None, use_errno=True)


def equal(got, want):
    assert got == want, (got, want)


def fallocate(fd, mode, offset, length):
    """Returns the errno."""
    failed = libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length))
    return ctypes.get_errno() if failed else 0


def runs_of_data(fd):
    runs = []
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            equal(error.errno, errno.ENXIO)
            return runs
        end = os.lseek(fd, start, os.SEEK_HOLE)
        runs.append((start, end))


def pages(fd):
    return os.fstat(fd).st_blocks * 512 // PAGE


def before():
    fd = os.open("s", os.O_RDWR | os.O_CREAT)
    os.truncate(fd, 400 * MIB)
    equal((pages(fd), runs_of_data(fd)), (0, []))
    os.pwrite(fd, b"a" * 4 * PAGE, MIB)
    os.pwrite(fd, b"x\n", 400 * MIB)
    equal(runs_of_data(fd), [(MIB, MIB + 4 * PAGE), (400 * MIB, 400 * MIB + 2)])
    equal(pages(fd), 5)
    subprocess.run("cp s t && mkdir out && tar -cS s | tar -xC out", shell=True, check=True)
    for name in "t", "out/s":
        copy = os.open(name, os.O_RDONLY)
        equal((runs_of_data(copy), os.pread(copy, 9, 400 * MIB)), (runs_of_data(fd), b"x\n"))
        os.remove(name)


def after():
    fd = os.open("s", os.O_RDWR)
    equal((pages(fd), os.pread(fd, 4 * PAGE, MIB)), (5, b"a" * 4 * PAGE))
    mapped = mmap.mmap(os.open("s", os.O_RDONLY), 2 * MIB, prot=mmap.PROT_READ)
    equal(mapped[MIB - 1 : MIB + 2 * PAGE], b"\0" + b"a" * 2 * PAGE)

    equal(fallocate(fd, PUNCH_HOLE | KEEP_SIZE, MIB + 10, 2 * PAGE), 0)
    equal(os.lseek(fd, MIB + PAGE, os.SEEK_HOLE), MIB + PAGE)
    punched = b"a" * 10 + bytes(2 * PAGE) + b"a"
    equal(os.pread(fd, len(punched), MIB), punched)
    equal(mapped[MIB : MIB + len(punched)], punched)

    os.pwrite(fd, b"filled", MIB - 6)
    equal(mapped[MIB - 6 : MIB], b"filled")
    equal(fallocate(fd, ZERO_RANGE, MIB - 3, 5), 0)
    equal(mapped[MIB - 6 : MIB + 3], b"fil" + bytes(5) + b"a")
    equal(fallocate(fd, ZERO_RANGE, 400 * MIB + 1, 9), 0)
    equal(os.pread(fd, 99, 400 * MIB), b"x" + bytes(9))
    equal([fallocate(fd, mode, 0, PAGE) for mode in (PUNCH_HOLE, COLLAPSE_RANGE)], [errno.EOPNOTSUPP] * 2)


def reserve():
    fd = os.open("reserved", os.O_RDWR | os.O_CREAT)
    equal(fallocate(fd, KEEP_SIZE, 0, 8 * PAGE), 0)
    equal((os.fstat(fd).st_size, pages(fd)), (0, 8))
    os.write(fd, b"kept")
    equal(fallocate(fd, ZERO_RANGE, 0, 1 << 40), errno.ENOSPC)
    equal(os.pread(fd, 9, 0), b"kept")


def release():
    fd = os.open("reserved", os.O_RDWR)
    equal((os.read(fd, 9), pages(fd)), (b"kept", 8))
    os.truncate(fd, 4)
    equal(pages(fd), 1)


def scan():
    """Reads more of a mapped hole than the disk has room for, and then writes to it through another mapping."""
    fd = os.open("s", os.O_RDONLY)
    used = pages(fd)
    mapped = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
    equal(any(mapped[2 * MIB : 400 * MIB : MIB // 16]), False)
    equal(pages(fd), used)
    writable = mmap.mmap(os.open("s", os.O_RDWR), 0)
    writable[9 * MIB] = 7
    equal((mapped[9 * MIB], mapped[11 * MIB]), (7, 0))


def punch_under_faults():
    """A page must outlive each fault that has found it. Many scattered pages make a fault slow to reach the last."""
    count = 4096
    fd = os.memfd_create("punched")
    for page in [*range(0, count, 2), *range(1, count, 2)]:
        os.pwrite(fd, b"x", page * PAGE)
    end = time.monotonic() + 0.5
    if os.fork() == 0:
        while time.monotonic() < end:
            mmap.mmap(fd, 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE).close()
        os._exit(0)
    while time.monotonic() < end:
        equal(fallocate(fd, PUNCH_HOLE | KEEP_SIZE, (count - 1) * PAGE, PAGE), 0)
        time.sleep(0.001)
    equal(os.wait()[1], 0)


os.chdir(sys.argv[1])
for step in sys.argv[2:]:
    globals()[step]()
