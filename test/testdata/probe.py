"""Tries the network from inside a sandbox, and prints one word for each argument.

An argument is KIND:HOST:PORT, or for a look-up KIND:NAME:TYPE.
"""

import errno
import socket
import struct
import sys


def tcp(host, port):
    socket.create_connection((host, port), 20).close()
    return "open"


def banner(host, port):
    return socket.create_connection((host, port), 20).recv(100).decode()


def udp(host, port):
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.settimeout(20)
    s.connect((host, port))
    s.send(b"x" * 60000)
    return len(s.recv(65535))


def query(name, kind):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)


def summary(reply):
    return f"rcode{reply[3] & 15}/{reply[7]}"


def dns(name, kind):
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.settimeout(20)
    s.sendto(query(name, kind), ("198.51.100.53", 53))
    return summary(s.recv(65535))


def dnstcp(name, kind):
    stream = socket.create_connection(("192.0.0.1", 53), 20).makefile("rwb")
    stream.write(struct.pack(">H", len(query(name, kind))) + query(name, kind))
    stream.flush()
    return summary(stream.read(struct.unpack(">H", stream.read(2))[0]))


def attempt(argument):
    kind, rest = argument.split(":", 1)
    host, number = rest.rsplit(":", 1)
    try:
        return globals()[kind](host, int(number))
    except socket.gaierror:
        return "unknown"
    except OSError as error:
        return {errno.ECONNREFUSED: "refused", errno.ENETUNREACH: "unroutable"}.get(error.errno, repr(error))


print(*map(attempt, sys.argv[1:]))
