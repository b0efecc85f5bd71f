"""Blocks a thread in each of many system calls, and reports those that do not end as in Linux.

With `wake`, the calls are given what they wait for once a line comes on standard input.
With `expire`, each has a timeout instead. The calls go through ctypes, since Python would repeat one that is interrupted.

Each case is a generator. It yields its call, then wakes it and yields the right result, and then checks what is left.
"""

import array
import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import tempfile
import threading
import time

libc = ctypes.CDLL(None, use_errno=True)
IO_SETUP, IO_SUBMIT, IO_GETEVENTS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}[os.uname().machine]
DATA = os.urandom(8 << 20)  # More than any pipe or socket holds.
TIMEOUT = 1
kept = []
cases = {"wake": {}, "expire": {}}


def case(mode, *variants):
    def add(function):
        for variant in variants or [None]:
            arguments = [variant] if variants else []
            cases[mode][" ".join([function.__name__, *map(str, arguments)])] = function(*arguments)

    return add


def c(name, *arguments):
    """Returns a call that gives its result, or its error's name."""

    def call():
        result = getattr(libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        return errno.errorcode[ctypes.get_errno()] if result < 0 else result

    return call


def room(size=256):
    return ctypes.create_string_buffer(size)


def packed(layout, *values):
    """Returns a C structure, in which a buffer stands for its address."""
    kept.append(values)
    return ctypes.create_string_buffer(struct.pack(layout, *(v if isinstance(v, int) else ctypes.addressof(v) for v in values)))


def message(data, control=0):
    """Returns a struct mmsghdr, which begins with a struct msghdr."""
    return packed("PIPNPNi4xI4x", 0, 0, packed("PN", data, len(data)), 1, control, len(control) - 1 if control else 0, 0, 0)


def timespec():
    return packed("ll", TIMEOUT, 0)


def signals(*numbers):
    return packed("L120x", sum(1 << number - 1 for number in numbers))


def new_fifo():
    path = tempfile.mktemp(dir=".")
    os.mkfifo(path)
    return path.encode()


def channel(kind):
    """Returns the descriptors of a reading and a writing end."""
    if kind == "pipe":
        return os.pipe()
    if kind == "terminal":
        return os.openpty()[::-1]
    if kind == "tcp":
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            return server.accept()[0].detach(), client.detach()
    return [end.detach() for end in socket.socketpair(type=socket.SOCK_DGRAM if kind == "datagram" else socket.SOCK_STREAM)]


def read_all(fd, size):
    return os.fdopen(fd, "rb", closefd=False).read(size)


def new_epoll(*fds):
    epoll = select.epoll()
    kept.append(epoll)
    for fd in fds:
        epoll.register(fd, select.EPOLLIN)
    return epoll.fileno()


def new_aio():
    context = ctypes.c_long()
    assert c("syscall", IO_SETUP, 8, ctypes.byref(context))() == 0
    return context.value


def succeeds(call):
    return lambda: isinstance(result := call(), int) or result


@case("wake")
def open_fifo_to_read():
    path = new_fifo()
    opened = []
    yield lambda: opened.append(c("open", path, os.O_RDONLY)())
    writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.write(writer, b"brief")
    os.close(writer)
    yield None
    assert os.read(opened[0], 9) == b"brief"


@case("wake", os.O_RDONLY, os.O_WRONLY)
def open_fifo_that_loses_its_name(mode):
    path = new_fifo()
    os.link(path, path + b".other")
    afterwards.append(lambda: os.unlink(path))
    yield succeeds(c("open", path, mode))
    os.open(path + b".other", os.O_RDWR)
    yield True


@case("wake", "pipe", "terminal", "unix", "tcp")
def read(kind):
    reader, writer = channel(kind)
    yield c("read", reader, room(), 256)
    os.write(writer, b"line\n")
    yield 5


@case("wake")
def read_what_another_thread_closes():
    reader, writer = os.pipe()
    afterwards.append(lambda: os.close(reader))
    yield c("read", reader, room(), 256)
    os.write(writer, b"line\n")
    yield 5


@case("wake", "pipe", "unix", "tcp")
def write(kind):
    reader, writer = channel(kind)
    yield c("write", writer, DATA, len(DATA))
    assert read_all(reader, len(DATA)) == DATA
    yield len(DATA)


@case("wake", "unix", "tcp")
def send(kind):
    reader, writer = channel(kind)
    yield c("send", writer, DATA, len(DATA), 0)
    assert read_all(reader, len(DATA)) == DATA
    yield len(DATA)


@case("wake")
def sendmsg_with_a_descriptor():
    reader, writer = channel("unix")
    rights = packed("Niii4x", socket.CMSG_LEN(4), socket.SOL_SOCKET, socket.SCM_RIGHTS, 0)
    yield c("sendmsg", writer, message(ctypes.create_string_buffer(DATA, len(DATA)), rights), 0)
    receiver = socket.socket(fileno=reader)
    received = bytearray()
    descriptors = []
    while len(received) < len(DATA):
        data, fds, _, _ = socket.recv_fds(receiver, 1 << 20, 4)
        received += data
        descriptors += fds
    assert received == DATA and len(descriptors) == 1
    yield len(DATA)


@case("wake")
def sendfile():
    reader, writer = channel("unix")
    file = os.memfd_create("data")
    os.pwrite(file, DATA + b"not sent", 0)
    yield c("sendfile", writer, file, 0, len(DATA))
    assert read_all(reader, len(DATA)) == DATA
    yield len(DATA)


@case("wake", "recv unix", "recv tcp", "recvmsg unix")
def wait_for_all(variant):
    name, kind = variant.split()
    reader, writer = channel(kind)
    os.write(writer, b"first")
    data = room(9)
    yield c(name, reader, *([data, 9] if name == "recv" else [message(data)]), socket.MSG_WAITALL)
    os.write(writer, b"last")
    yield 9
    assert data.raw == b"firstlast"


@case("wake")
def recvmmsg():
    reader, writer = channel("datagram")
    os.write(writer, b"first")
    first, last = room(), room()
    yield c("recvmmsg", reader, ctypes.create_string_buffer(message(first).raw[:-1] + message(last).raw), 2, 0, 0)
    os.write(writer, b"last")
    yield 2
    assert (first.value, last.value) == (b"first", b"last")


@case("wake")
def sendmmsg():
    reader, writer = channel("datagram")
    datagrams = [ctypes.create_string_buffer(bytes([number]) * 30000) for number in range(100)]
    yield c("sendmmsg", writer, ctypes.create_string_buffer(b"".join(message(d).raw[:-1] for d in datagrams)), 100, 0)
    assert [os.read(reader, 40000)[0] for _ in range(100)] == list(range(100))
    yield 100


@case("wake")
def splice():
    source, writer = os.pipe()
    yield c("splice", source, 0, os.pipe()[1], 0, 256, 0)
    os.write(writer, b"line\n")
    yield 5


@case("wake")
def accept():
    server = socket.create_server(("127.0.0.1", 0))
    yield succeeds(c("accept", server.fileno(), 0, 0))
    kept.append(socket.create_connection(server.getsockname()))
    yield True


@case("wake")
def epoll_wait():
    reader, writer = os.pipe()
    yield c("epoll_wait", new_epoll(reader), room(), 1, -1)
    os.write(writer, b".")
    yield 1


@case("wake", "epoll_pwait", "ppoll")
def keep_the_signal_mask(name):
    reader, writer = os.pipe()
    arguments = [packed("ihh", reader, select.POLLIN, 0), 1, 0] if name == "ppoll" else [new_epoll(reader), room(), 1, -1]
    call = c(name, *arguments, signals(signal.SIGHUP, signal.SIGRTMIN))
    yield lambda: (call(), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    os.write(writer, b".")
    yield 1, {signal.SIGRTMIN}


@case("wake")
def sigwaitinfo():
    yield c("sigwaitinfo", signals(signal.SIGRTMIN), 0)
    os.kill(os.getpid(), signal.SIGRTMIN)
    yield signal.SIGRTMIN


@case("wake")
def semop():
    semaphore = libc.semget(0, 1, 0o600)
    yield c("semop", semaphore, packed("Hhh", 0, -1, 0), 1)
    c("semop", semaphore, packed("Hhh", 0, 1, 0), 1)()
    yield 0


@case("wake")
def msgrcv():
    queue = libc.msgget(0, 0o600)
    yield c("msgrcv", queue, room(), 200, 0, 0)
    c("msgsnd", queue, packed("l5x", 1), 5, 0)()
    yield 5


@case("wake")
def msgsnd():
    queue = libc.msgget(0, 0o600)
    letter = packed("l4096x", 1)
    while c("msgsnd", queue, letter, 4096, 0o4000)() == 0:  # IPC_NOWAIT
        pass
    yield c("msgsnd", queue, letter, 4096, 0)
    c("msgrcv", queue, room(5000), 4096, 0, 0)()
    yield 0


@case("wake", "flock", "fcntl")
def lock(name):
    path = tempfile.mktemp(dir=".")
    holder, waiter = (os.open(path, os.O_RDWR | os.O_CREAT) for _ in range(2))
    arguments = [fcntl.LOCK_EX] if name == "flock" else [fcntl.F_OFD_SETLKW, packed("hhlli4x", fcntl.F_WRLCK, 0, 0, 0, 0)]
    assert c(name, holder, *arguments)() == 0
    yield c(name, waiter, *arguments)
    os.close(holder)
    yield 0


@case("wake")
def io_getevents():
    context = new_aio()
    file = os.memfd_create("empty")

    def submit(tag):
        request = packed("QIIHhIQQq16x", tag, 0, 0, 0, 0, file, room(), 1, 0)
        assert c("syscall", IO_SUBMIT, context, 1, packed("P", request))() == 1

    submit(7)
    events = room(64)
    yield c("syscall", IO_GETEVENTS, context, 2, 2, events, 0)
    submit(8)
    yield 2
    assert list(array.array("Q", events.raw)[::4]) == [7, 8]


@case("wake", "epoll_wait", "open", "write")
def signal_interrupts(name):
    reader, writer = os.pipe()
    arguments = {"epoll_wait": [new_epoll(), room(), 1, -1], "open": [new_fifo(), os.O_RDONLY], "write": [writer, DATA, len(DATA)]}
    thread = yield c(name, *arguments[name])
    signal.pthread_kill(thread.ident, signal.SIGUSR1)
    yield fcntl.fcntl(reader, fcntl.F_GETPIPE_SZ) if name == "write" else "EINTR"


@case("wake")
def signal_restarts_open():
    path = new_fifo()
    thread = yield succeeds(c("open", path, os.O_RDONLY))
    signal.pthread_kill(thread.ident, signal.SIGUSR2)
    await_sleep([thread])
    os.open(path, os.O_RDWR)
    yield True


@case("expire", "epoll_wait", "poll", "select", "nanosleep", "sigtimedwait", "semtimedop", "io_getevents", "recv", "read")
def timeout(name):
    receiver = socket.socket(fileno=channel("unix")[0])
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timespec().raw[:-1])
    call, result = {
        "epoll_wait": lambda: (c(name, new_epoll(), room(), 1, TIMEOUT * 1000), 0),
        "poll": lambda: (c(name, 0, 0, TIMEOUT * 1000), 0),
        "select": lambda: (c(name, 0, 0, 0, 0, timespec()), 0),
        "nanosleep": lambda: (c(name, timespec(), 0), 0),
        "sigtimedwait": lambda: (c(name, signals(signal.SIGRTMIN), 0, timespec()), "EAGAIN"),
        "semtimedop": lambda: (c(name, libc.semget(0, 1, 0o600), packed("Hhh", 0, -1, 0), 1, timespec()), "EAGAIN"),
        "io_getevents": lambda: (c("syscall", IO_GETEVENTS, new_aio(), 1, 1, room(), timespec()), 0),
        "recv": lambda: (c(name, receiver.fileno(), room(), 1, 0), "EAGAIN"),
        "read": lambda: (c(name, receiver.fileno(), room(), 1), "EAGAIN"),
    }[name]()
    start = time.monotonic()
    yield lambda: (call(), "in full" if time.monotonic() - start >= TIMEOUT else "early")
    yield result, "in full"


class Caller(threading.Thread):
    def __init__(self, call):
        super().__init__(daemon=True)
        self.call = call
        self.start()

    def run(self):
        self.result = self.call()


def await_sleep(threads):
    def sleeps(thread):
        try:
            with open(f"/proc/self/task/{thread.native_id}/stat") as stat:
                return stat.read().rpartition(")")[2].split()[0] == "S"
        except OSError:
            return True  # It has ended, which its result will show.

    for _ in range(3):  # A thread also sleeps for Python's lock.
        time.sleep(0.01)
        while not all(map(sleeps, threads)):
            time.sleep(0.01)


mode = sys.argv[1]
afterwards = []  # What to do once the calls have begun.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.signal(signal.SIGUSR2, lambda *_: None)
signal.siginterrupt(signal.SIGUSR2, False)
callers = {name: Caller(next(steps)) for name, steps in cases[mode].items()}
await_sleep(callers.values())
for action in afterwards:
    action()
print("blocked", flush=True)
if mode == "wake":
    input()
    early = {name: caller.result for name, caller in callers.items() if not caller.is_alive()}
    if early:
        sys.exit(f"ended before they were woken: {early}")
for name, caller in callers.items():
    steps = cases[mode][name]
    right = steps.send(caller)
    caller.join(30)
    if caller.is_alive():
        sys.exit(f"{name} did not end")
    if caller.result != right:
        sys.exit(f"{name} gave {caller.result}, not {right}")
    next(steps, None)
print("all ended well")
