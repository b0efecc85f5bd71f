"""Runs one module of CPython's tests, and prints "passed", "failed" or "skipped" and a name for each test."""

import os
import socket
import sys
import unittest

from test import support

# Tests replace and close the standard output.
verdicts = os.fdopen(os.dup(1), "w", buffering=1)
log = os.fdopen(os.dup(2), "w", buffering=1)
os.dup2(2, 1)


class Result(unittest.TestResult):
    def startTest(self, test):
        super().startTest(test)
        self.problems_before = len(self.errors) + len(self.failures)
        self.skipped_before = len(self.skipped)

    def stopTest(self, test):
        super().stopTest(test)
        verdict = "passed"
        if len(self.skipped) > self.skipped_before:
            verdict = "skipped"
        if len(self.errors) + len(self.failures) > self.problems_before:
            verdict = "failed"
        name = test.id().removeprefix("test.").replace(".", "::")
        print(verdict, name, file=verdicts)


module = sys.argv[1]
if module == "test_ioctl":
    # These tests need a controlling terminal, which a session's leader gets by opening one.
    os.setsid()
    os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)
# Recent kernels lack UDP-Lite, as gVisor does, and its hundreds of tests would only fail slowly.
del socket.IPPROTO_UDPLITE
# The tests that need the internet or much memory stay off. Those of socketserver ask for a network, but use only loopback.
support.use_resources = ["network"] if module == "test_socketserver" else []
support.verbose = 0
result = Result()
unittest.defaultTestLoader.loadTestsFromName("test." + module).run(result)
for test, text in result.errors + result.failures + result.skipped:
    print(f"=== {test.id()}\n{text}", file=log)
