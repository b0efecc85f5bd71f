"""However a stream is split or cut, its output is exact; and one that is garbled gives a RametError. A cancel starts nothing."""

import asyncio
import base64
import contextlib
import json
import os
import random
import socket
import threading

import httpx
import ramet
from ramet._tooling import MAX_TEXT, Clip

rng = random.Random(os.environ.get("RAPID_SEED", "1"))
PROCESS = {"id": "p", "pid": 2, "command": "c", "user": "user", "pty": False, "started_at": "2026-01-02T03:04:05.123456789Z", "newer": 1}


def pieces(whole, most):
    at = 0
    while at < len(whole):
        yield at, whole[at : (at := at + rng.randint(1, most))]


def stream_of(output, begin):
    lines = [{"type": "process", "process": PROCESS}, {"type": "keepalive"}, {"type": "newer"}]
    lines += [{"type": "stdout", "offset": begin + at, "data": base64.b64encode(data).decode()} for at, data in pieces(output[begin:], 9)]
    lines += [{"type": "exit", "exit": {"outcome": "exited", "exit_code": 0, "duration_ms": 1}}]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def sandbox_at(answer, retry_for=30):
    return ramet.Client("127.0.0.1:9", "key", retry_for=retry_for, http=httpx.Client(transport=httpx.MockTransport(answer))).sandbox("s")


def run(body_for, retry_for):
    def answer(request):
        return httpx.Response(200, content=(part for _, part in pieces(body_for(int(request.url.params.get("stdout_offset", 0))), 80)))

    return sandbox_at(answer, retry_for).run("c")


for _ in range(50):
    output = b"".join(rng.choices([b"a", b"\n", b"\xff", b"\xe2\x82", "é€😀\ufeff".encode()], k=rng.randrange(30)))
    result = run(lambda begin, output=output: stream_of(output, begin)[: rng.choice([None, rng.randrange(1000)])], 30)
    assert (result.stdout_bytes, result.stdout, result.ok) == (output, output.decode(errors="replace"), True), output

for _ in range(500):
    mangled = bytearray(stream_of(b"some output", 0))
    mangled.insert(rng.randrange(len(mangled) - 1), rng.choice(b"\n\0\1\xff"))
    try:
        raise AssertionError(run(lambda _, mangled=mangled: bytes(mangled), 0), mangled)
    except ramet.RametError:
        pass

for _ in range(50):
    clip, text = Clip(), "".join(rng.choices("aé😀", k=rng.choice([1, MAX_TEXT, MAX_TEXT + 1, rng.randrange(1, 3 * MAX_TEXT)])))
    for _, part in pieces(text, MAX_TEXT):
        clip.add(part)
    head, *rest = clip.with_notes().split("\n")
    assert (
        head == text if len(text) <= MAX_TEXT else (head, rest[1]) == (text[: MAX_TEXT // 2], text[-MAX_TEXT // 2 :]) and str(len(text) - MAX_TEXT) in rest[0]
    )

sent = []


def limit_then_interrupt(request):
    sent.append(request)
    if len(sent) == 2:
        raise KeyboardInterrupt
    return httpx.Response(429, json={"code": "rate_limited"}) if len(sent) == 1 else httpx.Response(204)


with contextlib.suppress(KeyboardInterrupt):
    sandbox_at(limit_then_interrupt).run("c")
[start, _, cancel] = sent
assert cancel.url.path.endswith("/cancel") and json.loads(cancel.content) == {"idempotency_key": start.headers["Idempotency-Key"]}
assert cancel.extensions["timeout"]["read"] == 5

# On a real socket, an answer that is cut short is never taken for whole, and a connection that was closed while idle is not used.
ANSWER = b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n'
listener, hung_up = socket.create_server(("127.0.0.1", 0)), threading.Semaphore(0)
LENGTHS = [length for cut in range(len(ANSWER) - 2) for length in (len(ANSWER), len(ANSWER), cut)]


def serve():
    for length in 2 * LENGTHS:
        with listener.accept()[0] as peer:
            peer.recv(4096)
            peer.sendall(ANSWER[:length])
        hung_up.release()


threading.Thread(target=serve, daemon=True).start()
address = f"127.0.0.1:{listener.getsockname()[1]}"
with contextlib.closing(asyncio.new_event_loop()) as loop:
    blocking, other = ramet.Client(address, "key", retry_for=0), ramet.AsyncClient(address, "key", retry_for=0)
    for ask in (blocking.health, lambda: loop.run_until_complete(other.health())):
        for length in LENGTHS:
            answered = False
            with contextlib.suppress(ramet.APIConnectionError):
                ask()
                answered = True
            assert answered == (length == len(ANSWER)) and hung_up.acquire(timeout=60), length
print("passed")
