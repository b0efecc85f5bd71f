import ctypes
import os
import select
import signal
import struct
import subprocess

from calls import Case, await_sleep, call, finish, in_child, start

IPC_CREAT = 0o1000
IPC_NOWAIT = 0o4000
IPC_RMID = 0
GETVAL = 12
SETVAL = 16
SEM_UNDO = 0x1000
SHM_RND = 0o20000
SHM_REMAP = 0o40000
MQ_ATTRIBUTES = "4q32x"


def semop(semaphores, change, flags=0):
    call("semop", semaphores, struct.pack("Hhh", 0, change, flags), 1)


def new_semaphore(value):
    semaphores = call("semget", 0, 1, 0o600)
    call("semctl", semaphores, 0, SETVAL, value)
    return semaphores


def hold(semaphores):
    """Returns a process that has taken the semaphore with SEM_UNDO, and waits to be killed."""

    def take():
        semop(semaphores, -1, SEM_UNDO)
        os.write(write_end, b"x")
        signal.pause()

    read_end, write_end = os.pipe()
    holder = start(take)
    os.read(read_end, 1)
    return holder


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    finish(pid)


def open_queue(name, flags=0, count=3, size=8):
    return call("mq_open", name, os.O_CREAT | os.O_RDWR | flags, 0o600, struct.pack(MQ_ATTRIBUTES, 0, count, size, 0))


def send(queue, text, priority=0):
    call("mq_send", queue, text, len(text), priority)


def receive(queue):
    text = ctypes.create_string_buffer(8)
    priority = ctypes.c_uint()
    length = call("mq_receive", queue, text, len(text), ctypes.byref(priority))
    return text.raw[:length], priority.value


class SystemV(Case):
    def test_an_exit_undoes_only_what_has_sem_undo(self):
        def use():
            semop(semaphores, -3, SEM_UNDO)
            semop(semaphores, 1, SEM_UNDO)
            semop(semaphores, -1)
            finish(start(lambda: None))  # A child inherits no adjustment.
            return call("semctl", semaphores, 0, GETVAL)

        semaphores = new_semaphore(5)
        self.assertEqual(finish(start(use)), 2)
        self.assertEqual(call("semctl", semaphores, 0, GETVAL), 4)

    def test_the_death_of_a_holder_wakes_a_waiter(self):
        semaphores = new_semaphore(1)
        holder = hold(semaphores)
        waiter = start(lambda: semop(semaphores, -1))
        await_sleep(waiter)
        kill(holder)
        self.assertEqual(finish(waiter), 0)

    def test_a_new_value_clears_the_adjustments(self):
        semaphores = new_semaphore(1)
        holder = hold(semaphores)
        call("semctl", semaphores, 0, SETVAL, 7)
        kill(holder)
        self.assertEqual(call("semctl", semaphores, 0, GETVAL), 7)

    def test_a_holder_outlives_its_set(self):
        semaphores = new_semaphore(1)
        holder = hold(semaphores)
        call("semctl", semaphores, 0, IPC_RMID)
        kill(holder)

    def test_an_adjustment_has_a_bound(self):
        semaphores = new_semaphore(0)
        semop(semaphores, 30000, SEM_UNDO)
        semop(semaphores, -30000)
        with self.fails("ERANGE"):
            semop(semaphores, 30000, SEM_UNDO)
        self.assertEqual(call("semctl", semaphores, 0, GETVAL), 0)

    @in_child
    def test_a_key_is_checked_against_the_mode(self):
        call("semget", 0x7E57, 1, IPC_CREAT | 0o600)
        os.setuid(1)
        with self.fails("EACCES"):
            call("semget", 0x7E57, 1, 0o600)

    def test_a_negative_type_includes_its_own_value(self):
        queue = call("msgget", 0, 0o600)
        call("msgsnd", queue, struct.pack("l4s", 5, b"text"), 4, 0)
        self.assertEqual(call("msgrcv", queue, ctypes.create_string_buffer(16), 8, ctypes.c_long(-5), IPC_NOWAIT), 4)

    def test_a_segment_is_attached_where_it_is_asked_for(self):
        segment = call("shmget", 0, 4096, 0o600)
        address = call("shmat", segment, None, 0)
        with self.fails("EINVAL"):
            call("shmat", segment, ctypes.c_long(address), 0)
        with self.fails("EINVAL"):
            call("shmat", segment, ctypes.c_long(address + 1), SHM_REMAP)
        self.assertEqual(call("shmat", segment, ctypes.c_long(address + 1), SHM_REMAP | SHM_RND), address)

    def test_ipcs_lists_each_kind(self):
        call("shmget", 0x7E571, 4096, IPC_CREAT | 0o600)
        call("msgget", 0x7E572, IPC_CREAT | 0o600)
        call("semget", 0x7E573, 1, IPC_CREAT | 0o600)
        self.assertRegex(subprocess.check_output("ipcs", text=True), r"(?s)0x0007e572.*0x0007e571.*0x0007e573")


class PosixQueues(Case):
    def test_messages_come_by_priority_and_then_in_order(self):
        queue = open_queue(b"/order", os.O_NONBLOCK)
        send(queue, b"first", 1)
        send(queue, b"second", 1)
        send(queue, b"urgent", 9)
        with self.fails("EAGAIN"):
            send(queue, b"too many")
        attributes = ctypes.create_string_buffer(64)
        call("mq_getattr", queue, attributes)
        self.assertEqual(struct.unpack(MQ_ATTRIBUTES, attributes), (os.O_NONBLOCK, 3, 8, 3))
        self.assertEqual(select.select([queue], [queue], [], 0), ([queue], [], []))
        self.assertEqual([receive(queue) for _ in range(3)], [(b"urgent", 9), (b"first", 1), (b"second", 1)])
        with self.fails("EAGAIN"):
            receive(queue)

    def test_a_receiver_waits(self):
        queue = open_queue(b"/wait")
        with self.fails("ETIMEDOUT"):
            call("mq_timedreceive", queue, ctypes.create_string_buffer(8), 8, None, struct.pack("2q", 1, 0))
        receiver = start(lambda: receive(queue)[1])
        await_sleep(receiver)
        send(queue, b"", 7)
        self.assertEqual(finish(receiver), 7)

    def test_sizes_have_bounds(self):
        with self.fails("EMSGSIZE"):
            send(open_queue(b"/small"), b"nine long")
        with self.fails("EINVAL"):
            open_queue(b"/huge", count=8, size=1 << 61)
        with self.fails("EMFILE"):
            open_queue(b"/large", count=10, size=1 << 20)
