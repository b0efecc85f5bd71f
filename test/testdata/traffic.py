"""Makes and answers traffic in Docker's containers. The first argument names a function."""

import os
import socket
import struct
import sys
import threading

ECHO = 7


def serve():
    """Echoes TCP and UDP."""
    listener = socket.create_server(("", ECHO))
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", ECHO))
    threading.Thread(target=echo_datagrams, args=[datagrams]).start()
    print("serving", flush=True)
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=echo_stream, args=[connection]).start()


def echo_datagrams(datagrams):
    while True:
        datagrams.sendto(*datagrams.recvfrom(65536))


def echo_stream(connection):
    with connection:
        while data := connection.recv(1 << 20):
            connection.sendall(data)


def connect(target):
    """Takes a target such as tcp:web:7."""
    protocol, host, port = target.split(":")
    connection = socket.socket(type=socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)
    connection.connect((host, int(port)))
    return connection


def round_trip(connection, size):
    """A datagram is never sent again, so the loss of one shows."""
    if connection.type == socket.SOCK_DGRAM:
        size = min(size, 4000)
    data = os.urandom(size)
    sender = threading.Thread(target=connection.sendall, args=[data], daemon=True)
    sender.start()
    received = bytearray()
    while len(received) < size:
        part = connection.recv(1 << 20)
        assert part, "the connection has ended"
        received += part
    sender.join()
    assert received == data


def reach(size, *targets):
    """Fails unless each target echoes."""
    socket.setdefaulttimeout(60)
    for target in targets:
        print(target, file=sys.stderr)
        with connect(target) as connection:
            round_trip(connection, int(size))


def miss(*targets):
    """Prints each target that echoes, though none should."""
    socket.setdefaulttimeout(1)

    def attempt(target):
        try:
            round_trip(connect(target), 1)
        except OSError:
            return
        print(target)

    for target in targets:
        threading.Thread(target=attempt, args=[target]).start()


def stream(target):
    """Keeps one connection busy, and prints a line for each round trip."""
    connection = connect(target)
    while True:
        round_trip(connection, 1 << 20)
        print("trip", flush=True)


def forge(destination, *sources):
    """Sends a datagram from each source address."""
    sender = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW)
    for source in sources:
        header = struct.pack("!B7xBB2x4s4s", 0x45, 64, socket.IPPROTO_UDP, socket.inet_aton(source), socket.inet_aton(destination))
        sender.sendto(header + struct.pack("!HHHH", 9, ECHO, 14, 0) + b"forged", (destination, 0))


def resolve_over_tcp(name):
    """Asks Docker's resolver."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"
    with connect("tcp:127.0.0.11:53") as connection:
        connection.sendall(struct.pack("!H", len(query)) + query)
        (length,) = struct.unpack("!H", connection.recv(2, socket.MSG_WAITALL))
        print(socket.inet_ntoa(connection.recv(length, socket.MSG_WAITALL)[-4:]))


globals()[sys.argv[1]](*sys.argv[2:])
