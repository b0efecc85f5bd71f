"""Computes for SECONDS, and meanwhile dirties 64 MiB a minute: half in a heap of 256 MiB, and half in a file.

Prints the milliseconds that a round of computing took on average, and the most that one took.

Usage: SECONDS
"""

import hashlib
import json
import os
import sys
import time

PAGE = 4096
BLOCK = 64 << 10
BYTES_PER_SECOND = (64 << 20) / 60
seconds = float(sys.argv[1])
heap = bytearray(b"x") * (256 << 20)
view = memoryview(heap)
log = os.open("log", os.O_WRONLY | os.O_CREAT)
rounds = dirtied = 0
longest = 0.0
began = last = time.monotonic()
while rounds == 0 or last - began < seconds:
    # It reads all over its heap, so that it pays for any mapping that a save has dropped.
    start = rounds * 16 * BLOCK % len(heap)
    digest = hashlib.sha256(view[start : start + 16 * BLOCK]).digest()
    rounds += 1
    while dirtied < (last - began) * BYTES_PER_SECOND:
        start = dirtied // 2 % len(heap)
        heap[start : start + BLOCK : PAGE] = digest[: BLOCK // PAGE]
        os.write(log, view[start : start + BLOCK])
        dirtied += 2 * BLOCK
    now = time.monotonic()
    longest = max(longest, now - last)
    last = now
print(json.dumps({"mean": (last - began) / rounds * 1000, "longest": longest * 1000}))
