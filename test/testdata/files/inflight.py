"""Leaves a request of each kind in flight, each on a FUSE mount of its own, until a line comes on the pipe `go`.

Each daemon has carried its request out by then. So one that came twice would fail, or would show in the file.
"""

import errno
import mmap
import os
import shutil
import signal
import subprocess
import traceback

import mirror


def read(path):
    with open(path, "rb") as file:
        return file.read()


def errno_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return 0


def mkdir():
    os.mkdir("mnt/new")


def create():
    os.open("mnt/new", os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_WRONLY)


def unlink():
    os.unlink("mnt/file")


def rename():
    os.rename("mnt/file", "mnt/new")


def append():
    assert os.write(os.open("mnt/file", os.O_WRONLY | os.O_APPEND), b"+" * 200_000) == 200_000
    assert read("data/file") == b"data" + b"+" * 200_000


def close():
    assert errno_of(os.close, os.open("mnt/file", os.O_WRONLY)) == errno.EDQUOT


def sync():
    assert errno_of(os.fsync, os.open("mnt/file", os.O_WRONLY)) == errno.EDQUOT


def forget():
    os.unlink("mnt/file")


def run():
    shutil.copy("/bin/true", "data")
    subprocess.run("mnt/true", check=True)


def sync_mapping():
    fd = os.open("mnt/file", os.O_RDWR)
    mapped = mmap.mmap(fd, 0)
    mapped[:1] = b"D"
    assert os.pread(fd, 9, 0) == b"Data"
    mapped.flush()
    assert read("data/file") == b"Data"
    os.pwrite(fd, b"A", 1)
    assert mapped[:] == b"DAta"


def release_mapping():
    with open("mnt/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[3:] = b"!"
    assert read("mnt/file") == read("data/file") == b"dat!"


def kill_daemon():
    assert errno_of(os.stat, "mnt/file") in (errno.ECONNABORTED, errno.ENOTCONN)
    assert errno_of(os.stat, "mnt/file") == errno.ENOTCONN


HELD = {
    mkdir: mirror.MKDIR,
    create: mirror.CREATE,
    unlink: mirror.UNLINK,
    rename: mirror.RENAME,
    append: mirror.WRITE,
    close: mirror.FLUSH,
    sync: mirror.FSYNC,
    forget: mirror.FORGET,
    run: mirror.READ,
    sync_mapping: mirror.WRITE,
    release_mapping: mirror.WRITE,
    kill_daemon: mirror.LOOKUP,
}
arrivals, arrive = os.pipe()
gate, open_gate = os.pipe()


def hold(case):
    is_first = True

    def before_reply(opcode, failure):
        nonlocal is_first
        assert opcode != mirror.INTERRUPT
        if opcode != HELD[case] or not is_first:
            return failure
        is_first = False
        os.write(arrive, b".")
        os.read(gate, 1)
        if case is kill_daemon:
            os.kill(os.getpid(), signal.SIGKILL)
        return errno.EDQUOT if case in (close, sync) else failure

    return before_reply


def fork(function):
    child = os.fork()
    if child:
        return child
    try:
        function()
    except Exception:
        traceback.print_exc()
    os._exit(0)


def start(case):
    """Returns the ids of the client and the daemon."""
    os.makedirs(case.__name__ + "/mnt")
    os.chdir(case.__name__)
    os.mkdir("data")
    with open("data/file", "w") as file:
        file.write("data")
    daemon = mirror.mount("data", "mnt", hold(case))
    client = fork(case)
    os.chdir("..")
    return client, daemon


assert mirror.mount_device(1, "/mnt") == errno.EINVAL
started = {case: start(case) for case in HELD}
for _ in HELD:
    os.read(arrivals, 1)
print("in flight", flush=True)
read("go")
os.write(open_gate, b"." * len(HELD))
for case, (client, daemon) in started.items():
    os.waitpid(client, 0)
    assert mirror.libc.umount(f"{case.__name__}/mnt".encode()) == 0
    os.waitpid(daemon, 0)
print("done")
