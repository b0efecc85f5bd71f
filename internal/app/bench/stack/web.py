"""A web app that holds one connection to PostgreSQL and one to Redis for its whole life.

GET /            what each database calls that connection
GET /rows        how many rows each database has from each writer
PUT /load/NAME   write rows to both as NAME, until the next PUT or DELETE
DELETE /load     stop writing

After any error of the load, every request fails with it, so that no broken connection goes unnoticed.
"""

import json
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg2
import redis


class Store:
    def __init__(self):
        connection = psycopg2.connect(host="db", user="postgres", password="secret")
        connection.autocommit = True
        self.postgres = connection.cursor()
        self.postgres.execute("CREATE TABLE IF NOT EXISTS rows (id bigserial PRIMARY KEY, writer text)")
        self.redis = redis.Redis(host="cache", single_connection_client=True, decode_responses=True)
        self.changed = threading.Condition()
        self.writer = None
        self.failure = None

    def connections(self):
        self.postgres.execute("SELECT pg_backend_pid()")
        return {"postgres": self.postgres.fetchone()[0], "redis": self.redis.client_id()}

    def rows(self):
        self.postgres.execute("SELECT writer, count(*) FROM rows GROUP BY writer")
        counters = {writer: int(count) for writer, count in self.redis.hgetall("rows").items()}
        return {"postgres": dict(self.postgres.fetchall()), "redis": counters}

    def set_writer(self, writer):
        self.writer = writer
        self.changed.notify()
        return {}

    def write_forever(self):
        try:
            while True:
                with self.changed:
                    self.changed.wait_for(lambda: self.writer)
                    self.postgres.execute("INSERT INTO rows (writer) VALUES (%s)", [self.writer])
                    self.redis.hincrby("rows", self.writer)
                # Python's locks are not fair, so a request needs this moment to take its turn.
                time.sleep(0.001)
        except Exception:
            self.failure = traceback.format_exc()
            raise


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(store.rows if self.path == "/rows" else store.connections)

    def do_PUT(self):
        self.answer(lambda: store.set_writer(self.path.removeprefix("/load/")))

    def do_DELETE(self):
        self.answer(lambda: store.set_writer(None))

    def answer(self, action):
        if store.failure:
            self.send_error(500, explain=store.failure)
            return
        with store.changed:
            body = json.dumps(action()).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


store = Store()
threading.Thread(target=store.write_forever, daemon=True).start()
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
