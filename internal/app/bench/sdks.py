"""Times one cycle through the Python SDK for each line of input."""

import asyncio
import sys
import time

from ramet import AsyncSandbox, Sandbox


def report(began: float, stdout: str) -> None:
    print((time.perf_counter() - began) * 1000 if stdout == "ready\n" else f"it printed {stdout!r}", flush=True)


def blocking() -> None:
    for _ in sys.stdin:
        began = time.perf_counter()
        with Sandbox.create() as sandbox:
            result = sandbox.run("echo ready")
        report(began, result.stdout)


async def not_blocking() -> None:
    for _ in sys.stdin:
        began = time.perf_counter()
        async with await AsyncSandbox.create() as sandbox:
            result = await sandbox.run("echo ready")
        report(began, result.stdout)


print("ready", flush=True)
if sys.argv[1] == "asyncio":
    asyncio.run(not_blocking())
else:
    blocking()
