"""TCP as a sandbox's programs use it. The first argument names a function."""

import fcntl
import hashlib
import os
import random
import socket
import struct
import sys
import termios
import threading
import time

MIB = 1 << 20


def segments(counter):
    with open("/proc/net/snmp") as file:
        names, values = [line.split() for line in file if line.startswith("Tcp:")]
    return int(values[names.index(counter)])


def connected_pair(buffer_size=0):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if buffer_size:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer_size)
        client = socket.create_connection(listener.getsockname())
        server, _ = listener.accept()
    return client, server


def round_trips():
    """Prints how many segments 200 requests and their responses take."""
    client, server = connected_pair()
    before = segments("OutSegs")
    for _ in range(200):
        client.sendall(b"request")
        assert server.recv(100) == b"request"
        server.sendall(b"response")
        assert client.recv(100) == b"response"
    print(segments("OutSegs") - before)


def await_unread(connection, count):
    while struct.unpack("i", fcntl.ioctl(connection, termios.FIONREAD, bytes(4)))[0] < count:
        time.sleep(0.001)


def slow_download():
    """Prints the data's hash, and how many segments went out for each 100 that came in."""
    host = sys.argv[2]
    left = int(sys.argv[3])
    received = segments("InSegs")
    sent = segments("OutSegs")
    digest = hashlib.sha256()
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * MIB)
        backlog = connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 8
        connection.connect((host, 81))
        while left > 0:
            time.sleep(0.001)
            await_unread(connection, min(backlog, left))  # The reader stays behind, however slow the sender is.
            data = connection.recv(64 << 10)
            digest.update(data)
            left -= len(data)
    received = segments("InSegs") - received
    sent = segments("OutSegs") - sent
    print(digest.hexdigest(), 100 * sent // received)


def echo(server):
    with server:
        while data := server.recv(100_000):
            server.sendall(data)


def send_in_pieces(client, data, most):
    while data:
        size = random.randint(1, most)
        client.sendall(data[:size])
        data = data[size:]
    client.shutdown(socket.SHUT_WR)


def check_one_connection():
    most = random.choice([10, 1000, 100_000, MIB])
    data = random.randbytes(min(100 * most, 2 * MIB))
    client, server = connected_pair(random.choice([0, 0, 256 << 10]))
    threading.Thread(target=echo, args=[server]).start()
    threading.Thread(target=send_in_pieces, args=[client, data, most]).start()
    with client, client.makefile("rb") as echoed:
        assert echoed.read() == data


def check_until_stopped():
    check_one_connection()
    while not os.path.exists("stop"):
        check_one_connection()


def crowd():
    """Echoes data over many connections at once, until the file stop exists."""
    threads = [threading.Thread(target=check_until_stopped) for _ in range(4)]
    for thread in threads:
        thread.start()
    print("started", flush=True)
    for thread in threads:
        thread.join()
    print("ended")


globals()[sys.argv[1]]()
