"""The system calls that Python lacks."""

import ctypes
import mmap
import os
import platform
import struct

CLONE_NEWNS = 0x20000
MNT_DETACH = 2
MS_BIND = 0x1000
MS_REC_PRIVATE = 0x44000
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_SYMLINK_FOLLOW = 0x400
STATX_BTIME = 0x800
STATX_ATTR_MOUNT_ROOT = 0x2000
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
UTIME_NOW = (1 << 30) - 1
UTIME_OMIT = (1 << 30) - 2
EVENTS = {0x2: "modify", 0x40: "moved_from", 0x80: "moved_to", 0x100: "create", 0x200: "delete"}

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_long
GETDENTS64 = {"x86_64": 217, "aarch64": 61}[platform.machine()]


def call(name, *arguments):
    def convert(argument):
        if isinstance(argument, int):
            return ctypes.c_long(argument)
        return os.fsencode(argument) if isinstance(argument, str) else argument

    result = getattr(libc, name)(*map(convert, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def unshare_mounts():
    call("unshare", CLONE_NEWNS)
    mount("none", "/", flags=MS_REC_PRIVATE)


def mount(source, target, kind="none", flags=0, options=""):
    call("mount", source, target, kind, flags, options)


def detach(path):
    call("umount2", path, MNT_DETACH)


def rename(old, new, flags):
    call("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)


def utimensat(path, atime, mtime, flags=0):
    call("utimensat", AT_FDCWD, path, struct.pack("4q", *atime, *mtime), flags)


def map_shared(fd, length):
    """Unlike Python's mmap, this keeps no descriptor."""
    return call("mmap", 0, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)


def statx(path):
    buffer = ctypes.create_string_buffer(256)
    call("statx", AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, buffer)
    return buffer


def birth(path):
    return struct.unpack_from("qI", statx(path), 80)


def is_mount_point(path):
    return struct.unpack_from("Q", statx(path), 8)[0] & STATX_ATTR_MOUNT_ROOT


def read_names(fd, size):
    buffer = ctypes.create_string_buffer(size)
    rest = call("syscall", GETDENTS64, fd, buffer, size)
    data, names = buffer.raw[:rest], []
    while data:
        (length,) = struct.unpack_from("H", data, 16)
        names.append(os.fsdecode(data[19:length].split(b"\0")[0]))
        data = data[length:]
    return names


def read_events(fd):
    found = []
    while True:
        try:
            data = os.read(fd, 65536)
        except BlockingIOError:
            return found
        while data:
            _, mask, _, length = struct.unpack_from("iIII", data)
            name = os.fsdecode(data[16 : 16 + length].rstrip(b"\0"))
            found += [f"{event} {name}" for bit, event in EVENTS.items() if mask & bit]
            data = data[16 + length :]
