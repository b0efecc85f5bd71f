import socket

from calls import Case


class Sockets(Case):
    def test_ordinary_data_is_not_urgent(self):
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client, server.accept()[0] as peer:
            peer.send(b"text")
            with self.fails("EINVAL"):
                client.recv(4, socket.MSG_OOB)
            with self.fails("EINVAL"):
                client.recvmsg(4, 0, socket.MSG_OOB)
            self.assertEqual(client.recv(4), b"text")

    def test_what_linux_has_and_a_sandbox_lacks_is_refused(self):
        one, other = socket.socketpair()
        with one, other, self.fails("EOPNOTSUPP"):
            one.send(b"x", socket.MSG_OOB)
        with socket.socket(type=socket.SOCK_DGRAM) as udp, self.fails("EOPNOTSUPP"):
            udp.bind(("127.0.0.1", 0))
            udp.sendmsg([b"x"], [], socket.MSG_MORE, udp.getsockname())
        with self.fails("EPROTONOSUPPORT"):
            socket.socket(proto=socket.IPPROTO_SCTP)
