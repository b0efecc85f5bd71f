"""Restricts itself to the paths in its arguments, and then tries each line of its input: a mode of open, and a path."""

import ctypes
import errno
import os
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PATH_BENEATH = 1
SET_NO_NEW_PRIVS = 38
WRITE_FILE, READ_FILE, MAKE_REG = 1 << 1, 1 << 2, 1 << 8

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "landlock")
    return result


ruleset = checked(libc.syscall(CREATE_RULESET, struct.pack("Q", WRITE_FILE | READ_FILE | MAKE_REG), 8, 0))
for path in sys.argv[1:]:
    rights = WRITE_FILE | READ_FILE | (MAKE_REG if os.path.isdir(path) else 0)
    fd = os.open(path, os.O_PATH)
    checked(libc.syscall(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, fd), 0))
    os.close(fd)
checked(libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0))
checked(libc.syscall(RESTRICT_SELF, ruleset, 0))
os.close(ruleset)
print("restricted", flush=True)

for line in sys.stdin:
    if line == "end\n":
        break
    mode, path = line.split()
    try:
        open(path, mode + "b").close()
        print(mode, path, "ok")
    except OSError as error:
        print(mode, path, errno.errorcode[error.errno or 0])
