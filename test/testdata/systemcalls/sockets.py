import ctypes
import socket

from calls import Case, call

MSG_WAITFORONE = 0x10000
SIZE_OF_MMSGHDR = 64


class Sockets(Case):
    def test_ordinary_data_is_not_urgent(self):
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client, server.accept()[0] as peer:
            peer.send(b"text")
            with self.fails("EINVAL"):
                client.recv(4, socket.MSG_OOB)
            with self.fails("EINVAL"):
                client.recvmsg(4, 0, socket.MSG_OOB)
            self.assertEqual(client.recv(4), b"text")

    def test_recvmmsg_waits_for_only_one(self):
        one, other = socket.socketpair(type=socket.SOCK_DGRAM)
        with one, other:
            one.send(b"first")
            one.send(b"second")
            headers = ctypes.create_string_buffer(3 * SIZE_OF_MMSGHDR)
            self.assertEqual(call("recvmmsg", other.fileno(), headers, 3, MSG_WAITFORONE, None), 2)

    def test_what_linux_has_and_a_sandbox_lacks_is_refused(self):
        one, other = socket.socketpair()
        with one, other, self.fails("EOPNOTSUPP"):
            one.send(b"x", socket.MSG_OOB)
        with socket.socket(type=socket.SOCK_DGRAM) as udp, self.fails("EOPNOTSUPP"):
            udp.bind(("127.0.0.1", 0))
            udp.sendmsg([b"x"], [], socket.MSG_MORE, udp.getsockname())
        with self.fails("EPROTONOSUPPORT"):
            socket.socket(proto=socket.IPPROTO_SCTP)
