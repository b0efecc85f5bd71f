"""Runs each line of Python that arrives in the pipe ~/in, and answers in ~/out. So one process keeps its locks between lines."""

import errno
import fcntl
import mmap
import os
import sqlite3
import struct

names = {"fcntl": fcntl, "mmap": mmap, "os": os, "sqlite3": sqlite3, "struct": struct}
while True:
    with open("in") as pipe:
        line = pipe.read()
    try:
        names["answer"] = "ok"
        exec(line, names)
        answer = names["answer"]
    except OSError as error:
        answer = errno.errorcode[error.errno]
    except Exception as error:
        answer = error
    with open("out", "w") as pipe:
        pipe.write(str(answer))
