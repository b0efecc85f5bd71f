"""Holds data in memory only, and says what it has to whoever asks."""

import hashlib
import http.server
import os

data = os.urandom(100 << 20)
digest = hashlib.sha256(data).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    asked = 0

    def do_GET(self) -> None:
        Handler.asked += 1
        whole = hashlib.sha256(data).hexdigest() == digest
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.uname().nodename} has {len(data) >> 20} MiB, {digest[:8]}, whole: {whole}; request {Handler.asked}\n".encode())


http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
