import errno
import select
import socket
import struct
import termios

from checks import equal, error_of, events, get_int, wait_for

SIOCATMARK = 0x8905
OPEN_ENDED = select.POLLIN | select.POLLOUT | select.POLLHUP


def bound():
    """Returns a socket that refuses connections until it listens."""
    server = socket.socket()
    server.bind(("127.0.0.1", 0))
    return server


def connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        return server.accept()[0], client


def test_connecting_again_keeps_the_address_and_the_options():
    server = bound()
    client = socket.socket()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
    client.bind(("127.0.0.2", 0))
    equal(client.connect_ex(server.getsockname()), errno.ECONNREFUSED)
    yield
    equal(client.connect_ex(server.getsockname()), errno.ECONNREFUSED)
    server.listen()
    client.connect(server.getsockname())
    equal(server.accept()[1][0], "127.0.0.2")
    equal(client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY), 1)
    equal(client.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT), 3)


def test_connecting_again_without_blocking():
    server = bound()
    client = socket.socket()
    client.setblocking(False)
    equal(client.connect_ex(server.getsockname()), errno.EINPROGRESS)
    wait_for(client, select.POLLOUT)
    equal(events(client), OPEN_ENDED | select.POLLERR)
    equal(client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), errno.ECONNREFUSED)
    equal(events(client), OPEN_ENDED)
    server.listen()
    equal(client.connect_ex(server.getsockname()), errno.ECONNABORTED)
    equal(client.connect_ex(server.getsockname()), errno.EINPROGRESS)
    wait_for(client, select.POLLOUT)
    equal(client.getpeername(), server.getsockname())


def test_a_clean_close_is_no_exception():
    first, second = connection()
    first.shutdown(socket.SHUT_WR)
    wait_for(second, select.POLLRDHUP)
    second.close()
    wait_for(first, select.POLLHUP)
    equal(events(first), OPEN_ENDED)


def test_new_sockets_are_writable():
    equal(events(socket.socket()), select.POLLOUT | select.POLLHUP)
    equal(events(socket.socket(socket.AF_UNIX)), select.POLLOUT | select.POLLHUP)
    equal(events(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)), select.POLLOUT)


def test_a_unix_socket_is_reset_once():
    first, second = socket.socketpair()
    first.send(b"unread")
    second.send(b"partial")
    second.close()
    equal(first.recv(100), b"partial")
    equal(error_of(first.recv, 1), "ECONNRESET")
    equal(first.recv(1), b"")


def test_the_send_queue():
    first, _second = connection()
    equal([get_int(first, termios.TIOCOUTQ), get_int(first, SIOCATMARK)], [0, 0])
    first.setblocking(False)
    while error_of(first.send, bytes(1 << 20)) is None:
        pass
    equal(get_int(first, termios.TIOCOUTQ) > 0, True)


def test_a_control_message_that_does_not_fit():
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    udp.bind(("::1", 0))
    udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
    udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, 7)
    for room, flags in ((2, socket.MSG_CTRUNC), (4, 0)):
        udp.sendto(b"x", udp.getsockname())
        message = (socket.IPPROTO_IPV6, socket.IPV6_HOPLIMIT, struct.pack("i", 7)[:room])
        equal(udp.recvmsg(1, socket.CMSG_LEN(room))[1:3], ([message], flags))


def test_options():
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    for name, value in ((socket.IPV6_MULTICAST_HOPS, 255), (socket.IPV6_MULTICAST_LOOP, 0)):
        udp.setsockopt(socket.IPPROTO_IPV6, name, value)
        equal(udp.getsockopt(socket.IPPROTO_IPV6, name), value)
    for level, name in ((socket.SOL_SOCKET, 999), (socket.SOL_SOCKET, socket.SO_TYPE), (socket.IPPROTO_UDP, 999), (socket.IPPROTO_IPV6, 999)):
        equal(error_of(udp.setsockopt, level, name, 1), "ENOPROTOOPT")
