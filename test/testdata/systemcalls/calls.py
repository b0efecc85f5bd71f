"""What the tests of system calls share. They run as root, and expect what Linux does unless they say otherwise."""

import contextlib
import ctypes
import errno
import os
import time
import traceback
import unittest

libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_long


def call(name, *arguments):
    """Calls a function of the C library, and raises its error."""
    result = getattr(libc, name)(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def start(work):
    """Runs a function in a new process, whose exit code is the function's result."""
    pid = os.fork()
    if pid:
        return pid
    try:
        os._exit(work() or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(100)


def finish(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def await_sleep(pid):
    while True:
        with open(f"/proc/{pid}/stat") as status:
            if status.read().rpartition(")")[2].split()[0] in "SZ":
                return
        time.sleep(0.001)


def in_child(test):
    """Marks a test that changes its process for good."""

    def run(self):
        self.assertEqual(finish(start(lambda: test(self))), 0)

    return run


class Case(unittest.TestCase):
    @contextlib.contextmanager
    def fails(self, name):
        with self.assertRaises(OSError) as caught:
            yield
        self.assertEqual(errno.errorcode[caught.exception.errno], errno.errorcode[getattr(errno, name)])
