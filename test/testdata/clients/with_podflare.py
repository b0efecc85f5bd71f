"""Drives Podflare's client."""

import json
import os
import subprocess
import time

import httpx
from podflare import Client, Sandbox


def status_of(call):
    try:
        call()
    except httpx.HTTPStatusError as error:
        return error.response.status_code


def result(sandbox, code, language="python"):
    done = sandbox.run_code(code, language)
    return done.stdout, done.stderr.splitlines()[-1:], done.exit_code


assert Client().healthz()
with Sandbox() as s:
    assert result(s, "x = 42; print(x); print(); print('end', end='')") == ("42\n\nend", [], 0)
    assert result(s, "x / 0") == ("", ["ZeroDivisionError: division by zero"], 1)
    assert result(s, "raise SystemExit(3)") == ("", [], 3)
    assert result(s, "pwd; echo no >&2; exit 4", "bash") == ("/root", ["no"], 4)
    assert [(event.type, event.data) for event in s.replay()][:4] == [("stdout", "42"), ("stdout", ""), ("stdout", "end"), ("exit", 0)]

    data = os.urandom(2 << 20)
    s.upload(data, "/root/in/data")
    assert s.download("/root/in/data") == data

    winner, loser = s.fork(2)
    winner.run_code("x += 1; open('/root/new', 'w').close(); open('/root/in/data', 'w').close()")
    assert s.diff(winner) == {"added": ["/root/new"], "removed": [], "modified": ["/root/in/data"]}
    s.merge_into(winner)
    assert (s.run_code("print(x)").stdout, loser.run_code("print(x)").stdout, status_of(lambda: winner.run_code("1"))) == ("43", "42", 404)
    loser.close()

    screen, again = bytearray(), bytearray()
    terminal = s.pty.create(cmd="echo $A; read; stty size; exit 5", env={"A": "set"}, on_data=screen.extend)
    assert [one.pty_id for one in s.pty.list()] == [terminal.id]
    assert s._client.pty_read(s.id, terminal.id, 0, max_bytes=3)["next_seq"] == 3
    terminal.resize(99, 33)
    terminal.send_input("\n")
    assert (terminal.wait(), s.pty.attach(terminal.id, on_data=again.extend).wait()) == (5, 5)
    assert screen == again == b"set\r\n\r\n33 99\r\n", screen
    sleeper = s.pty.create(cmd=["sleep", "1000"])
    sleeper.kill()
    assert sleeper.wait() == 137

    assert result(s, "import os; os._exit(1)")[2] == 1 and result(s, "print('x' in dir())")[0] == "False"
assert status_of(lambda: s.run_code("1")) == 404
assert (status_of(lambda: Sandbox(api_key="wrong")), status_of(lambda: Sandbox(template="nothing")), status_of(lambda: Sandbox(ram_mib=1))) == (401, 404, 400)

# One that idles becomes a Space, which closing it does not lose.
with Sandbox(persistent=True, idle_timeout_seconds=2, egress=False) as s:
    s.run_code("kept = 7")
    assert s.run_code("curl -s http://other.test", "bash").exit_code != 0
    while "paused" not in subprocess.check_output(["ramet", "info", s.id], text=True):
        time.sleep(0.1)
    assert status_of(lambda: s.run_code("1")) == 404
with Sandbox.resume(s.id, egress=True) as resumed:
    assert resumed.run_code("print(kept)").stdout == "7" and resumed.run_code("curl -s http://other.test", "bash").ok
    assert status_of(lambda: Sandbox.resume(s.id)) == 404
# Closing it has made it a Space again.
Client().delete_space(s.id)
assert status_of(lambda: Client().delete_space(s.id)) == 404
with Sandbox(persistent=True) as s:
    (child,) = s.fork(1)
    assert json.loads(subprocess.check_output(["ramet", "info", "--json", child.id]))["idle"]["action"] == "delete"
Client().delete_space(s.id)
print("passed")
