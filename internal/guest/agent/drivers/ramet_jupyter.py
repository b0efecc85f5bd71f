"""Runs cells in the Jupyter kernel that its argument names. The protocol is in kernel.go."""

import json
import os
import queue
import re
import signal
import sys
import tempfile
from typing import Any

EVENTS, REQUESTS = 3, 4
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
SEEDING = {
    # It goes round the wrappers of package reseed, which would take this for a seed that the program has chosen.
    "python": "[__import__('inspect').unwrap(getattr(__import__('sys').modules.get(name), 'seed', int))({}) for name in ('random', 'numpy.random')]",
}

try:
    from jupyter_client.manager import KernelManager
except ImportError:
    sys.exit("a Jupyter kernel needs the Python package jupyter-client")


def emit(kind: str, content: dict[str, Any]) -> None:
    finite = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    events.write(json.dumps({"type": kind, kind: finite}).encode() + b"\n")
    events.flush()


def interrupt(*_: object) -> None:
    global interrupted
    interrupted = True
    manager.provisioner.process.send_signal(signal.SIGINT)


def completed(sent: str) -> bool:
    """Reports whether the kernel's reply says so. One interrupted before the cell's code begins goes idle without any."""
    try:
        while (reply := client.get_shell_msg(timeout=1))["parent_header"].get("msg_id") != sent:
            pass
    except queue.Empty:
        return False
    return bool(reply["content"]["status"] == "ok")


def run(code: str) -> bool:
    """Reports whether the cell failed."""
    global interrupted
    interrupted = False
    sent, failed = client.execute(code, allow_stdin=False, stop_on_error=False), False
    while True:
        try:
            message = client.get_iopub_msg(timeout=0.5)
        except queue.Empty:
            if not manager.is_alive():
                sys.exit(1)
            continue
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != sent:
            continue
        if kind == "stream":
            print(content["text"], end="", file=sys.stderr if content["name"] == "stderr" else sys.stdout, flush=True)
        elif kind in ("execute_result", "display_data"):
            emit("result", {"main": kind == "execute_result", "data": {"text/plain": "", **content["data"]}})
        elif kind == "error":
            failed = True
            emit("error", {"name": content["ename"], "value": content["evalue"], "traceback": COLOURS.sub("", "\n".join(content["traceback"]))})
        elif kind == "status" and content["execution_state"] == "idle":
            if interrupted and not failed and not completed(sent):
                failed = True
                emit("error", {"name": "KeyboardInterrupt", "value": "", "traceback": ""})
            while client.shell_channel.msg_ready():
                client.get_shell_msg()
            return failed


os.set_inheritable(EVENTS, False)
os.set_inheritable(REQUESTS, False)
events = open(EVENTS, "wb", closefd=False)
manager = KernelManager(kernel_name=sys.argv[1], connection_file=os.path.join(tempfile.mkdtemp(dir="/dev/shm"), "kernel.json"))
manager.start_kernel()
client = manager.client()
client.start_channels(stdin=False, hb=False)
client.wait_for_ready()
interrupted = False
signal.signal(signal.SIGINT, interrupt)
os.write(EVENTS, b"\0")
for line in open(REQUESTS, "rb"):
    request = json.loads(line)
    if request["seed"] and manager.kernel_spec and (seeding := SEEDING.get(manager.kernel_spec.language.lower())):
        client.execute(seeding.format(request["seed"][0] >> 1), silent=True)
    os.write(EVENTS, bytes([run(request["code"])]))
