"""Runs statements on the files below a directory, alike in a sandbox and on the host.

Each line of input is a JSON list of Python expressions. Each line of output lists their values, or their errnos' names.
With --fresh the directory is an empty tmpfs of Linux's, which ends with the driver.
"""

import errno
import json
import os
import sys
import traceback

import cases
import invent
import linux
import opening
import operations
import survey

NAMES = {**vars(operations), "survey": survey, "invent": invent, "opening": opening, "cases": cases}


def evaluate(statement):
    try:
        return eval(statement, NAMES)
    except OSError as error:
        return errno.errorcode.get(error.errno, str(error))
    except Exception:
        return traceback.format_exc()


def confine(root):
    """No path, link or mount leads out of the root after this."""
    linux.unshare_mounts()
    if "--fresh" in sys.argv:
        linux.mount("tmpfs", root, "tmpfs", options="mode=755,size=2g,nr_inodes=1m")
    survey.disk = os.open(root, os.O_PATH)
    linux.mount(root, root, flags=linux.MS_BIND)  # Later mounts lie on this one, so survey.disk sees beneath them.
    os.chroot(root)
    os.chdir("/")


NAMES["evaluate"] = evaluate
os.umask(0)  # gVisor applies it also under a default ACL.
confine(sys.argv[1])
for line in sys.stdin:
    print(json.dumps([evaluate(statement) for statement in json.loads(line)]), flush=True)
