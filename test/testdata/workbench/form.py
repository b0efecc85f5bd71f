"""Runs in a sandbox: a form that keeps what it is sent in the file `sent`, and its field's text in the window's title."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PAGE = b"""<!doctype html><meta charset=utf-8><title>empty</title><body style="margin: 0; background: #0c8"><form method=post>
<input name=text style="display: block; width: 100%; height: 50vh" oninput="document.title = this.value">
<button style="width: 100%; height: 45vh">Send</button></form>"""


class Form(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(PAGE)

    def do_POST(self):
        Path("sent").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()


HTTPServer(("127.0.0.1", 8000), Form).serve_forever()
