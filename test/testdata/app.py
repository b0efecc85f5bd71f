"""A web application for port URLs: app.py ADDRESS PORT."""

import base64
import hashlib
import http.server
import os
import socket
import sys
import time


class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body, *headers):
        self.send_response(200)
        for header in (("Content-Length", len(body)), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.echo_frames()
        elif self.path == "/events":
            self.send_events()
        elif self.path == "/cookies":
            cookies = ("a=1; Domain=localhost; Path=/", "ramet_link=x")
            self.answer(b"", *(("Set-Cookie", c) for c in cookies), ("X-Accel-Redirect", "/api/v1/keys"))
        else:
            seen = (self.headers["Host"], self.path, self.headers["Cookie"], self.headers["X-Ramet-Token"])
            self.answer(" ".join(map(str, (*seen, self.headers["X-Forwarded-Proto"]))).encode())

    def do_PUT(self):
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def send_events(self):
        """The second waits for the test to say that it has the first."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\ndata: 1\n\n")
        while not os.path.exists("go-on"):
            time.sleep(0.02)
        os.remove("go-on")
        self.wfile.write(b"data: 2\n\n")
        self.close_connection = True

    def echo_frames(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        while (head := self.rfile.read(6)) and head[0] == 0x81:
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            text += b" " + self.headers["Host"].encode()
            self.wfile.write(bytes([0x81, len(text)]) + text)
        self.close_connection = True


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 512


server = Server((sys.argv[1], int(sys.argv[2])), App)
print("listening", flush=True)
server.serve_forever()
