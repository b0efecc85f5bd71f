"""Serves numbers on a socket named by its argument. As "python", it has a forked child and a started one do so too."""

import os
import random
import socket
import ssl
import subprocess
import sys
import tempfile

try:
    import numpy
except ImportError:
    numpy = None


def draw():
    # The first of each is a normal number, which may have been drawn ahead.
    values = [random.gauss(0, 1), random.random(), random.getrandbits(64)]
    if numpy:
        values += [numpy.random.randn(), numpy.random.rand()]
    if not name.endswith("seeded"):
        values += [ssl.RAND_bytes(8).hex(), tempfile.mkdtemp()]
    return values


def seed(value):
    random.seed(value)
    if numpy:
        numpy.random.seed(value)


name = sys.argv[1]
if name == "python":
    in_microvm = {key: value for key, value in os.environ.items() if key == "LD_PRELOAD"}
    subprocess.Popen([sys.executable, "-I", __file__, "python-started"], env=in_microvm)
    if os.fork() == 0:
        name = "python-forked"
        seed(None)
elif name == "python-seeded":
    seed(1)
elif name == "python-put-back":
    state = random.getstate()
    random.seed(1)
    random.setstate(state)

draw()
listener = socket.socket(socket.AF_UNIX)
listener.bind(f"/tmp/{name}.socket")
listener.listen()
while True:
    with listener.accept()[0] as connection:
        connection.sendall(" ".join(map(str, draw())).encode())
