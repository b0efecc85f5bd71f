import ctypes
import mmap
import os
import platform
import resource
import shutil
import signal
import struct
import subprocess
import tempfile

from calls import Case, await_sleep, call, finish, in_child, start

ADDR_NO_RANDOMIZE = 0x40000
SYS_FUTEX = {"x86_64": 202, "aarch64": 98}[platform.machine()]


def addresses(program):
    maps = subprocess.check_output([program, "/proc/self/maps"], text=True)
    return [line.split()[0] for line in maps.splitlines()]


class Processes(Case):
    @in_child
    def test_privileges_that_were_dropped_can_be_taken_back(self):
        os.setresgid(1, 2, 2)
        os.setresuid(1, 2, 2)
        os.setregid(-1, 1)
        os.setreuid(-1, 1)
        self.assertEqual((os.getresuid(), os.getresgid()), ((1, 1, 2), (1, 1, 2)))

    @in_child
    def test_a_wait_is_not_interrupted_by_its_own_child(self):
        signal.signal(signal.SIGCHLD, lambda *_: None)
        parent = os.getpid()
        for _ in range(5):
            child = start(lambda: await_sleep(parent))
            self.assertEqual(call("waitpid", child, None, 0), child)

    def test_signalfd_returns_the_descriptor_that_it_changes(self):
        fd = call("signalfd", -1, bytes(128), 0)
        self.assertEqual(call("signalfd", fd, bytes(128), 0), fd)

    @in_child
    def test_many_real_time_signals_can_wait(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
        limit, _ = resource.getrlimit(resource.RLIMIT_SIGPENDING)
        self.assertEqual(limit, 1024)  # On Linux this depends on the host's memory.
        for value in range(limit):
            call("sigqueue", os.getpid(), signal.SIGRTMIN, value)
        with self.fails("EAGAIN"):
            call("sigqueue", os.getpid(), signal.SIGRTMIN, 0)

    def test_a_futex_in_inaccessible_memory(self):
        memory = mmap.mmap(-1, 4096)
        address = ctypes.c_long(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        call("mprotect", address, 4096, 0)
        with self.fails("EFAULT"):
            call("syscall", SYS_FUTEX, address, 1, 1)  # FUTEX_WAKE

    def test_a_negative_timeout_of_epoll_pwait2(self):
        with self.fails("EINVAL"):
            call("epoll_pwait2", call("epoll_create1", 0), ctypes.create_string_buffer(16), 1, struct.pack("2q", -1, 0), None)

    @in_child
    def test_the_niceness_of_a_group_and_of_a_user(self):
        os.setpgid(0, 0)
        os.setuid(4321)
        child = start(signal.pause)
        os.setpriority(os.PRIO_PGRP, 0, 11)
        self.assertEqual(os.getpriority(os.PRIO_PROCESS, child), 11)
        os.setpriority(os.PRIO_PROCESS, child, 13)
        self.assertEqual(os.getpriority(os.PRIO_USER, 0), 11)
        os.kill(child, signal.SIGKILL)
        with self.fails("EACCES"):
            os.setpriority(os.PRIO_USER, 4321, 10)
        with self.fails("ESRCH"):
            os.getpriority(os.PRIO_USER, 4322)

    @in_child
    def test_the_limit_of_niceness(self):
        resource.setrlimit(resource.RLIMIT_NICE, (25, 25))
        resource.setrlimit(resource.RLIMIT_SIGPENDING, resource.getrlimit(resource.RLIMIT_SIGPENDING))
        os.setuid(1)
        os.setpriority(os.PRIO_PROCESS, 0, -5)
        with self.fails("EACCES"):
            os.setpriority(os.PRIO_PROCESS, 0, -6)

    @in_child
    def test_policies(self):
        os.setuid(1)
        self.assertEqual((os.sched_get_priority_min(os.SCHED_FIFO), os.sched_get_priority_max(os.SCHED_FIFO)), (1, 99))
        with self.fails("EINVAL"):
            os.sched_get_priority_min(-23)
        with self.fails("EPERM"):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        os.sched_setparam(0, os.sched_param(0))
        self.assertLess(os.sched_rr_get_interval(0), 1)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        self.assertEqual(finish(start(lambda: os.sched_getscheduler(0))), os.SCHED_BATCH)

    @in_child
    def test_addresses_can_be_fixed_except_for_a_privileged_program(self):
        privileged = shutil.copy("/usr/bin/cat", tempfile.mkdtemp(dir="/var/tmp"))
        os.chown(privileged, 1, 1)
        os.chmod(privileged, 0o4755)
        self.assertNotEqual(addresses("cat"), addresses("cat"))
        call("personality", ADDR_NO_RANDOMIZE)
        self.assertEqual(addresses("cat"), addresses("cat"))
        self.assertNotEqual(addresses(privileged), addresses(privileged))
