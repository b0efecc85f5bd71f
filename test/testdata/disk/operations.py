"""What a statement can do. A value is the same on every right file system."""

import contextlib
import ctypes
import errno
import fcntl
import os
import random
import socket
import stat
import struct
import traceback
import zlib

import linux
import survey

MAPPING = 1 << 16
PROC = os.open("/proc", os.O_PATH)

# What the driver holds, each under a name that the statement chose.
files, directories, mappings, listeners, watches, listings = {}, {}, {}, {}, {}, {}
# Siblings with different salts write different data of the same size.
salt = [0]


def data(seed, length):
    """It begins with a NUL, so that no merge takes a file for text."""
    return (b"\0" + random.Random(seed * 256 + salt[0]).randbytes(length))[:length]


def set_salt(value):
    salt[0] = value


@contextlib.contextmanager
def opened(path, flags, mode=0o666, **options):
    fd = os.open(path, flags | os.O_NONBLOCK, mode, **options)
    try:
        yield fd
    finally:
        os.close(fd)


def touch(path, flags=os.O_CREAT | os.O_WRONLY, mode=0o666):
    with opened(path, flags, mode):
        pass


def put(path, offset, content, flags=os.O_CREAT):
    with opened(path, os.O_WRONLY | flags) as fd:
        return os.pwrite(fd, content, offset)


def write(path, offset, seed, length, flags=os.O_CREAT):
    return put(path, offset, data(seed, length), flags)


def read(path):
    with opened(path, os.O_RDONLY) as fd:
        return survey.checksum(fd)


def allocate(path, offset, length):
    with opened(path, os.O_WRONLY) as fd:
        os.posix_fallocate(fd, offset, length)


def symlink(length, seed, path):
    """Its target leads nowhere."""
    target = data(seed, length).hex()[2:]
    os.symlink("/".join(target[i : i + 99] for i in range(0, len(target), 99))[:length], path)


def names(path):
    return sorted(os.listdir(path))


def describe(path):
    return survey.facts(path)


def set_mtime(path, nanoseconds):
    os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)


def remove_directory(path):
    """A mount point that is not empty may give either errno."""
    try:
        os.rmdir(path)
    except OSError as error:
        raise OSError(errno.ENOTEMPTY if error.errno == errno.EBUSY else error.errno, path) from error


def remove_all(path):
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        return os.unlink(path)
    for name in names(path):
        remove_all(f"{path}/{name}")
    remove_directory(path)


def set_xattrs(path, count, seed, length):
    for i in range(count):
        os.setxattr(path, f"user.{i}", data(seed + i, length))


def set_acl(path, kind, users, permissions):
    nobody = 0xFFFFFFFF
    entries = [(1, 7, nobody), *((2, permissions, uid) for uid in users), (4, 5, nobody), (16, 7, nobody), (32, 0, nobody)]
    os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("I", 2) + b"".join(struct.pack("HHI", *entry) for entry in entries))


@contextlib.contextmanager
def as_user(uid, gid, *groups):
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


# Files and directories that stay open.


def hold(name, path, flags):
    files[name] = os.open(path, flags | os.O_NONBLOCK, 0o644)


def hold_directory(name, path):
    directories[name] = os.open(path, os.O_DIRECTORY)


def close(table, name):
    os.close(table.pop(name))


def path_of(fd):
    return f"self/fd/{fd}"


def write_held(name, offset, seed, length):
    return os.pwrite(files[name], data(seed, length), offset)


def describe_held(name):
    return survey.facts_of_open(files[name])


def reopen(name):
    with opened(path_of(files[name]), os.O_RDONLY, dir_fd=PROC) as fd:
        return survey.facts_of_open(fd)


def link_held(name, path):
    linux.call("linkat", PROC, path_of(files[name]), linux.AT_FDCWD, path, linux.AT_SYMLINK_FOLLOW)


def names_in(name):
    with opened(".", os.O_DIRECTORY, dir_fd=directories[name]) as fd:
        return sorted(os.listdir(fd))


def lock(fd, kind):
    if kind == "flock":
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    else:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 10, 0))


def try_lock(path, kind):
    with opened(path, os.O_RDWR) as fd:
        lock(fd, kind)


# Files that only a mapping holds.


def map_file(name, path):
    with opened(path, os.O_RDWR) as fd:
        mappings[name] = linux.map_shared(fd, MAPPING)
        os.utime(fd)  # Kernels differ in when a write to a mapping sets the time.


def poke(name, offset, seed, length):
    ctypes.memmove(mappings[name] + offset, data(seed, length), length)


def peek(name, length):
    return zlib.crc32(ctypes.string_at(mappings[name], length))


def unmap(name):
    linux.call("munmap", mappings.pop(name), MAPPING)


# Sockets and FIFOs.


def listen(name, path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(path)
        listener.listen()
        listeners[name] = listener.detach()


def knock(path):
    """Returns the name of the listener that the path leads to."""
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        for name, fd in listeners.items():
            with contextlib.suppress(BlockingIOError):
                os.close(linux.call("accept", fd, 0, 0))
                return name


def send(path, seed):
    with opened(path, os.O_WRONLY) as fd:
        os.utime(path)  # In gVisor the write does not.
        return os.write(fd, data(seed, 10))


def receive(name, length):
    with contextlib.suppress(BlockingIOError):
        return os.read(files[name], length).hex()


# Watches, and directories that are read in parts.


def watch(name, path):
    fd = linux.call("inotify_init1", os.O_NONBLOCK)
    watches[name] = fd
    linux.call("inotify_add_watch", fd, path, sum(linux.EVENTS))


def events(name):
    return sorted(set(linux.read_events(watches[name])))


def begin_listing(name, path):
    listings[name] = (os.open(path, os.O_DIRECTORY), [])
    continue_listing(name)


def continue_listing(name):
    fd, seen = listings[name]
    with contextlib.suppress(FileNotFoundError):  # It has been removed.
        seen += linux.read_names(fd, 512)


def end_listing(name):
    """Counts the names that were there throughout. Each must come once, and the others may or may not."""
    fd, seen = listings.pop(name)
    try:
        with opened(".", os.O_DIRECTORY, dir_fd=fd) as again:
            steady = {entry for entry in os.listdir(again) if entry.startswith("steady")}
        while more := linux.read_names(fd, 4096):
            seen += more
    except FileNotFoundError:
        return 0, 0
    finally:
        os.close(fd)
    return sum(entry in steady for entry in seen), len(steady.intersection(seen))


# Many files at once.


def in_processes(count, work):
    children = []
    for index in range(count):
        if child := os.fork():
            children.append(child)
            continue
        try:
            work(index)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return [os.waitpid(child, 0)[1] for child in children]


def crowd_member(path, i):
    """Half lie in one directory, and half in small ones. Only the loose ones are ever renamed or removed."""
    folder = path if i % 2 else f"{path}/steady-folder{i // 40}"
    return f"{folder}/{'loose' if i % 3 == 0 else 'steady'}{i}"


def crowd(path, count, processes):
    os.mkdir(path)
    for i in range((count + 39) // 40):
        os.mkdir(f"{path}/steady-folder{i}")

    def work(index):
        for i in range(index, count, processes):
            with opened(crowd_member(path, i), os.O_CREAT | os.O_WRONLY) as fd:
                if i % 5 == 0:
                    os.write(fd, b"\0%d %d" % (i, salt[0]))
            if i % 50 == 0:
                os.link(crowd_member(path, i), f"{path}/steady-link{i}")

    return in_processes(processes, work)


def stir(path, count, processes, seed):
    """Each process looks at its share of a crowd and changes some, while it keeps one of them open."""

    def work(index):
        chance = random.Random(seed + index)
        kept = os.open(f"{path}/loose-kept{index}", os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o644)
        for i in range(index, count, processes):
            member = crowd_member(path, i)
            if not os.path.lexists(member):
                assert i % 3 == 0, member
                touch(member)
            elif chance.random() < 0.1:
                change_member(chance, member, f"{path}/loose-moved{i}")
                os.write(kept, b"\0")

    return in_processes(processes, work)


def change_member(chance, member, other):
    changes = [
        lambda: write(member, chance.randrange(9000), chance.randrange(99), 10),
        lambda: os.chmod(member, chance.randrange(0o1000)),
        lambda: os.setxattr(member, "user.stirred", data(chance.randrange(99), 20)),
        lambda: os.truncate(member, 0),
    ]
    if os.path.basename(member).startswith("loose"):
        changes += [lambda: os.unlink(member), lambda: os.rename(member, other)] * 2
    chance.choice(changes)()


def let_go():
    """Drops what a resume with files only drops. Whether that keeps a socket's name is left open."""
    os.chdir("/")
    set_salt(0)
    for table in files, directories, listeners, watches:
        for name in list(table):
            close(table, name)
    for name in list(mappings):
        unmap(name)
    while listings:
        os.close(listings.popitem()[1][0])
    clear_up("/")


def clear_up(path):
    before = os.stat(path)
    for name in names(path):
        inner = os.path.join(path, name)
        if name.startswith(survey.CROWD) or os.path.islink(inner):
            continue
        with contextlib.suppress(OSError):
            while True:
                linux.detach(inner)
        mode = os.lstat(inner).st_mode
        if stat.S_ISDIR(mode):
            clear_up(inner)
        elif stat.S_ISSOCK(mode):
            os.unlink(inner)
            set_mtime(path, before.st_mtime_ns)
