"""Makes COUNT directories, watches the last WATCHED of them, and writes the name of each new file to the FIFO "seen".

Usage: COUNT WATCHED
"""

import ctypes
import os
import sys

IN_CREATE = 0x100
EVENT_HEADER = 16
count, watched = int(sys.argv[1]), int(sys.argv[2])
libc = ctypes.CDLL(None, use_errno=True)
events = libc.inotify_init()
seen = os.open("seen", os.O_RDWR)
for number in range(count):
    directory = f"watched/{number}"
    os.makedirs(directory)
    if number >= count - watched and libc.inotify_add_watch(events, directory.encode(), IN_CREATE) < 0:
        os.write(seen, f"{directory}: {os.strerror(ctypes.get_errno())}\n".encode())
        sys.exit(1)
os.write(seen, b"ready\n")
while True:
    # The benchmark waits for each name before it makes the next file, so a read has one event.
    name = os.read(events, 4096)[EVENT_HEADER:].rstrip(b"\0")
    os.write(seen, name + b"\n")
