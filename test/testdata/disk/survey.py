"""Describes files."""

import os
import stat
import zlib

import linux

# The names of a crowd's members begin so.
CROWD = ("steady", "loose")
# An earlier mtime was set by a statement. A later one is the clock's.
LONG_AGO = 1_500_000_000 * 10**9

# The root, beneath all mounts.
disk = None


def checksum(fd):
    total = offset = 0
    while part := os.pread(fd, 1 << 20, offset):
        total = zlib.crc32(part, total)
        offset += len(part)
    return f"{offset} bytes, {total:08x}"


def xattrs(file, prefixes=("user.", "system.posix_acl"), **options):
    values = {name: os.getxattr(file, name, **options) for name in sorted(os.listxattr(file, **options)) if name.startswith(prefixes)}
    return {"xattrs": " ".join(f"{name}={zlib.crc32(value):x}" for name, value in values.items()), "xattr_bytes": sum(map(len, values.values()))}


def common_facts(status):
    return {
        "mode": f"{status.st_mode:06o}",
        "uid": status.st_uid,
        "gid": status.st_gid,
        "size": status.st_size if stat.S_ISREG(status.st_mode) else 0,
        "links": 0 if stat.S_ISDIR(status.st_mode) else status.st_nlink,  # An overlay does not count a directory's.
        "mtime": status.st_mtime_ns if status.st_mtime_ns < LONG_AGO else 0,
    }


def facts_of_open(fd):
    return {**common_facts(os.fstat(fd)), "data": checksum(fd), **xattrs(fd, "user.")}


def facts(path):
    status = os.lstat(path)
    data = ""
    if stat.S_ISLNK(status.st_mode):
        data = os.readlink(path)
    elif stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        data = f"{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    elif stat.S_ISREG(status.st_mode) and status.st_size > 0:
        fd = os.open(path, os.O_RDONLY)
        data = checksum(fd)
        os.close(fd)
    return {**common_facts(status), "data": data, **xattrs(path, follow_symlinks=False)}


def walk(path, skipped=()):
    """Yields each path, with a directory before what is in it."""
    yield path
    with os.scandir(path) as listing:
        entries = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing)
    for name, is_directory in entries:
        if name.startswith(skipped):
            continue
        if is_directory:
            yield from walk(os.path.join(path, name), skipped)
        else:
            yield os.path.join(path, name)


def below(root):
    """Returns the facts of each path, and with them the first name of its inode."""
    found, first_names = {}, {}
    for path in walk(root):
        name = path.removeprefix(root)
        found[name] = facts(path)
        if found[name]["links"] > 1:
            status = os.lstat(path)
            found[name]["first_name"] = first_names.setdefault((status.st_dev, status.st_ino), name)
    return found


def whole_disk():
    cwd = os.open(".", os.O_PATH)
    os.fchdir(disk)
    try:
        return below(".")
    finally:
        os.fchdir(cwd)
        os.close(cwd)


def stamp(status):
    return f"inode {status.st_dev}:{status.st_ino} links {status.st_nlink} blocks {status.st_blocks} mtime {status.st_mtime_ns} ctime {status.st_ctime_ns}"


def stamps(*tables):
    """Returns what differs from the host, and must still stay the same through a save: of each path but a crowd's, and each open file."""
    found = {path: f"{stamp(os.lstat(path))} birth {linux.birth(path)}" for path in walk("/", CROWD)}
    for table in tables:
        found.update({name: stamp(os.fstat(fd)) for name, fd in table.items()})
    found["cwd"] = stamp(os.stat("."))
    return found


def mtimes():
    return {path: str(os.lstat(path).st_mtime_ns) for path in walk("/", CROWD) if not stat.S_ISSOCK(os.lstat(path).st_mode)}
