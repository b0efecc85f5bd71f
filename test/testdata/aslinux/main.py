"""Runs the cases of terminals and sockets, and prints those that fail. They all pass on Linux.

A case that is a generator waits at its yield for a line on standard input, so that a save can come there.
"""

import inspect
import sys
import traceback

import sockets
import terminals


def advance(name, step):
    try:
        return step()
    except StopIteration:
        return None
    except Exception:
        print(name, traceback.format_exc(), flush=True)
        return None


waiting = {}
for module in (terminals, sockets):
    for name, case in list(vars(module).items()):
        if not name.startswith("test_"):
            continue
        if inspect.isgeneratorfunction(case):
            waiting[name] = case()
            continue
        advance(name, case)
for name, case in waiting.items():
    advance(name, case.__next__)
print("waiting", flush=True)
sys.stdin.readline()
for name, case in waiting.items():
    advance(name, case.__next__)
print("done")
