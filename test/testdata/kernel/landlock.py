"""Restricts itself by the rules in its arguments, and then tries each line of its input, up to "end".

A rule is a path after "rw:" or "w:". A line is a call and its paths.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PATH_BENEATH = 1
SET_NO_NEW_PRIVS = 38
WRITE, READ, REMOVE, MAKE, REFER, TRUNCATE = (1 << bit for bit in (1, 2, 5, 8, 13, 14))
OF_FILES = {"rw": WRITE | READ | TRUNCATE, "w": WRITE}
OF_DIRECTORIES = REMOVE | MAKE | REFER

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "landlock")
    return result


def restrict(rules: list[str]) -> None:
    ruleset = checked(libc.syscall(CREATE_RULESET, struct.pack("Q", OF_FILES["rw"] | OF_DIRECTORIES), 8, 0))
    for rule in rules:
        kind, path = rule.split(":")
        rights = OF_FILES[kind] | (OF_DIRECTORIES if os.path.isdir(path) else 0)
        fd = os.open(path, os.O_PATH)
        checked(libc.syscall(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, fd), 0))
        os.close(fd)
    checked(libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


CALLS: dict[str, Callable[..., object]] = {
    "read": lambda path: os.open(path, os.O_RDONLY),
    "write": lambda path: os.open(path, os.O_WRONLY | os.O_CREAT),
    "overwrite": lambda path: os.open(path, os.O_WRONLY | os.O_TRUNC),
    "truncate": lambda path: os.truncate(path, 0),
    "ftruncate": lambda path: os.ftruncate(os.open(path, os.O_WRONLY), 0),
    "rename": os.rename,
    "link": os.link,
}

restrict(sys.argv[1:])
print("restricted", flush=True)
for line in iter(input, "end"):
    call, *paths = line.split()
    try:
        CALLS[call](*paths)
        print(line, "ok")
    except OSError as error:
        print(line, errno.errorcode[error.errno or 0])
