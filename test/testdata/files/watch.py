"""Prints the events of inotify for some paths, one on a line."""

import ctypes
import os
import struct
import sys

NAMES = {
    0x2: "modify",
    0x4: "attrib",
    0x8: "close_write",
    0x40: "moved_from",
    0x80: "moved_to",
    0x100: "create",
    0x200: "delete",
    0x400: "delete_self",
    0x800: "move_self",
}
UNASKED = {0x4000: "overflow", 0x8000: "ignored", 0x40000000: "dir"}
HEADER = struct.Struct("iIII")

libc = ctypes.CDLL(None)
events = libc.inotify_init()
paths = {libc.inotify_add_watch(events, path.encode(), sum(NAMES)): path for path in sys.argv[1:]}
print("watching", flush=True)
while True:
    data = os.read(events, 1 << 16)
    while data:
        watch, mask, _, length = HEADER.unpack_from(data)
        name = data[HEADER.size :][:length].rstrip(b"\0").decode()
        data = data[HEADER.size + length :]
        kinds = [kind for bit, kind in (NAMES | UNASKED).items() if mask & bit]
        where = [os.path.join(paths[watch], name)] if watch in paths else []
        print(*kinds, *where, flush=True)
