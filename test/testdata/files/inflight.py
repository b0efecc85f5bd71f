"""Leaves a request of each kind in flight, each on a FUSE mount of its own, until a line comes on the pipe `go`.

Each daemon has carried its request out by then. So one that came twice would fail, or would show in the file.
"""

import errno
import fcntl
import mmap
import os
import shutil
import signal
import struct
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


def append_with_pwrite():
    assert os.pwrite(os.open("mnt/file", os.O_WRONLY | os.O_APPEND), b"+" * 200_000, 0) == 200_000
    assert read("data/file") == b"data" + b"+" * 200_000


def splice_to_append():
    reader, writer = os.pipe()
    os.write(writer, b"+")
    assert errno_of(os.splice, reader, os.open("mnt/file", os.O_WRONLY | os.O_APPEND), 1) == errno.EINVAL


def append_together():
    """The daemon's own file lacks O_APPEND, so it writes at the offsets that it is given."""
    fd = os.open("mnt/file", os.O_WRONLY)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
    append_lines(fd)


def append_together_at_daemon():
    append_lines(os.open("mnt/file", os.O_WRONLY | os.O_APPEND))


def append_lines(fd):
    lines = [b"\n%d" % number for number in range(6)]
    writers = [fork(lambda line=line: os.write(fd, line)) for line in lines]
    for writer in writers:
        os.waitpid(writer, 0)
    written = read("data/file")
    assert sorted(written.split()) == b"".join(lines).split() + [b"data"], written


def splice():
    """It takes two requests, and the pipe has the first one's data by the save."""
    data = os.urandom(256 << 10)
    with open("data/file", "wb") as file:
        file.write(data)
    fd = os.open("mnt/file", os.O_RDONLY)
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1 << 20)
    while os.splice(fd, writer, len(data)):
        pass
    assert os.read(reader, 1 << 20) == data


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
    append_with_pwrite: mirror.WRITE,
    splice_to_append: mirror.OPEN,
    append_together: mirror.WRITE,
    append_together_at_daemon: mirror.WRITE,
    splice: mirror.READ,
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
    until_held = 2 if case in (splice, append_with_pwrite) else 1

    def before_reply(opcode, failure):
        nonlocal until_held
        assert opcode != mirror.INTERRUPT
        if opcode != HELD[case]:
            return failure
        until_held -= 1
        if until_held != 0:
            return failure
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


def reply_before_reading():
    device = os.open("/dev/fuse", os.O_RDWR)
    assert mirror.mount_device(device, "/mnt") == 0
    errnos = {errno_of(os.write, device, struct.pack("IiQ", 16, -errno.EIO, unique)) for unique in range(2, 20, 2)}
    assert errnos == {errno.ENOENT}, errnos
    os.close(device)
    assert mirror.libc.umount(b"/mnt") == 0


assert mirror.mount_device(1, "/mnt") == errno.EINVAL
os.waitpid(fork(reply_before_reading), 0)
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
