"""Prints a line for each socket: its name and its answer."""

import glob
import os
import socket

for path in sorted(glob.glob("/tmp/*.socket")):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        print(os.path.basename(path)[: -len(".socket")], connection.makefile().read())
