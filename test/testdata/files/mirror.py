"""A FUSE daemon that mirrors a directory. It speaks the kernel's protocol itself, so it needs no library."""

import ctypes
import errno
import os
import struct

HEADER = struct.Struct("IIQQ16x")
LOOKUP, FORGET, GETATTR, MKDIR, UNLINK, RENAME, OPEN, READ, WRITE = 1, 2, 3, 9, 10, 12, 14, 15, 16
RELEASE, FSYNC, FLUSH, INIT, CREATE, INTERRUPT = 18, 20, 25, 26, 35, 36
libc = ctypes.CDLL(None, use_errno=True)


def attributes(path):
    s = os.lstat(path)
    return struct.pack("3Q36x4I12x", s.st_ino, s.st_size, s.st_blocks, s.st_mode, s.st_nlink, s.st_uid, s.st_gid)


class Mirror:
    """Nothing may be cached, so that each step of a path asks the daemon."""

    def __init__(self, directory):
        self.paths = [b"", directory.encode()]

    def child(self, node, name):
        return os.path.join(self.paths[node], name.split(b"\0")[0])

    def entry(self, path):
        found = attributes(path)
        if path not in self.paths:
            self.paths.append(path)
        return struct.pack("Q32x", self.paths.index(path)) + found

    def answer(self, opcode, node, body):
        if opcode == INIT:
            return struct.pack("4I4xI", 7, 31, 0, 1 << 5, 1 << 16)
        if opcode == LOOKUP:
            return self.entry(self.child(node, body))
        if opcode == GETATTR:
            return bytes(16) + attributes(self.paths[node])
        if opcode == MKDIR:
            os.mkdir(self.child(node, body[8:]))
            return self.entry(self.child(node, body[8:]))
        if opcode == CREATE:
            path = self.child(node, body[16:])
            handle = os.open(path, struct.unpack_from("I", body)[0])
            return self.entry(path) + struct.pack("Q8x", handle)
        if opcode == OPEN:
            return struct.pack("Q8x", os.open(self.paths[node], struct.unpack_from("I", body)[0]))
        if opcode == READ:
            handle, offset, size = struct.unpack_from("QQI", body)
            return os.pread(handle, size, offset)
        if opcode == WRITE:
            handle, offset = struct.unpack_from("QQ", body)
            return struct.pack("I4x", os.pwrite(handle, body[40:], offset))
        if opcode == UNLINK:
            os.unlink(self.child(node, body))
        elif opcode == RENAME:
            old, new, _ = body[8:].split(b"\0")
            os.rename(self.child(node, old), self.child(struct.unpack_from("Q", body)[0], new))
        elif opcode == RELEASE:
            os.close(struct.unpack_from("Q", body)[0])
        elif opcode not in (FLUSH, FSYNC):
            raise OSError(errno.ENOSYS, "")
        return b""


def serve(device, mirror, before_reply):
    """Returns after the unmount. before_reply gets the opcode and the errno, and returns the errno to send."""
    while True:
        try:
            request = os.read(device, 1 << 17)
        except OSError as error:
            if error.errno != errno.ENODEV:
                raise
            return
        _, opcode, unique, node = HEADER.unpack_from(request)
        reply, failure = b"", 0
        try:
            reply = mirror.answer(opcode, node, request[HEADER.size :])
        except OSError as error:
            failure = error.errno
        failure = before_reply(opcode, failure)
        if opcode in (FORGET, INTERRUPT):
            continue
        if failure:
            reply = b""
        os.write(device, struct.pack("IiQ", 16 + len(reply), -failure, unique) + reply)


def mount_device(device, mountpoint):
    """Returns the errno."""
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    failed = libc.mount(b"mirror", mountpoint.encode(), b"fuse.mirror", 0, options.encode())
    return ctypes.get_errno() if failed else 0


def mount(directory, mountpoint, before_reply):
    """Returns the daemon's process id."""
    device = os.open("/dev/fuse", os.O_RDWR)
    assert mount_device(device, mountpoint) == 0
    daemon = os.fork()
    if daemon == 0:
        serve(device, Mirror(os.path.abspath(directory)), before_reply)
        os._exit(0)
    os.close(device)
    return daemon
