"""Real things for generated requests to name. Each is made when it is first needed, and again once it is gone."""

import io
import itertools
import os
import tarfile

import requests

IMAGE = os.environ["IMAGE"]
PORT = 8000

session = requests.Session()
session.headers["Authorization"] = "Bearer " + os.environ["RAMET_API_KEY"]
numbers = itertools.count()
made = {}


class Spoiled(Exception):
    """An earlier request has left something unfit for use."""


def ask(method, path, **options):
    return session.request(method, os.environ["RAMET_URL"] + "/api/v1" + path, timeout=120, **options)


def must(method, path, body=None, **options):
    answer = ask(method, path, json=body, **options)
    if 400 <= answer.status_code < 500:
        raise Spoiled(f"{method} {path}: {answer.text}")
    assert answer.ok and b'"type":"failure"' not in answer.content, f"{method} {path}: {answer.text}"
    return answer.json() if answer.headers.get("Content-Type") == "application/json" else answer.content


def forget():
    made.clear()


def new_name():
    return f"real-{next(numbers)}"


def kept(kind, path, make, usable=lambda found: True):
    """Returns the name of a thing that is described under path."""
    if kind in made:
        answer = ask("GET", f"{path}/{made[kind]}")
        if answer.ok and usable(answer.json()):
            return made[kind]
    made[kind] = make()
    return made[kind]


def listed(kind, path, make):
    """Is kept for the things that only a list describes."""
    if kind not in made or f'"{made[kind]}"' not in ask("GET", path).text:
        made[kind] = make()
    return made[kind]


def new_sandbox(**settings):
    make_room()
    return must("POST", "/sandboxes", {"no_ttl": True, **settings})["id"]


def make_room():
    """Deletes the older sandboxes, which generated creates and forks pile up."""
    for state in ("running", "paused"):
        for old in must("GET", "/sandboxes", params={"state": state})["sandboxes"][6:]:
            if old["id"] not in made.values():
                ask("DELETE", "/sandboxes/" + old["id"])


def set_limits():
    """The quota refuses a fork of a hundred at once, where a full host would keep it waiting."""
    must("PUT", "/projects/default/quota", {"sandboxes": 24})
    must("PUT", "/projects/default/network", {})


def sandbox():
    def make():
        name = new_sandbox(history={"max_steps": 3}, memory_mib=256)
        must("POST", f"/sandboxes/{name}/exec", {"command": "echo text >file"})
        return name

    return kept("sandbox", "/sandboxes", make, lambda found: found["state"] == "running")


def paused():
    def make():
        return must("POST", f"/sandboxes/{new_sandbox()}/pause")["id"]

    return kept("paused", "/sandboxes", make, lambda found: found["state"] == "paused")


def child():
    make_room()
    return must("POST", f"/sandboxes/{sandbox()}/fork")["sandboxes"][0]["id"]


def process():
    path = f"/sandboxes/{sandbox()}/processes"
    command = {"command": "echo started; cat", "stdin_open": True, "pty": {"columns": 80, "rows": 24}}
    return kept("process", path, lambda: must("POST", path, command)["id"], lambda found: "exit" not in found)


def context():
    path = f"/sandboxes/{sandbox()}/contexts"
    return listed("context", path, lambda: must("POST", path, {})["id"])


def port():
    line = f"until (: </dev/tcp/127.0.0.1/{PORT}); do python3 -m http.server {PORT} &>/dev/null & sleep 0.5; done"
    must("POST", f"/sandboxes/{sandbox()}/exec", {"command": line})
    return PORT


def step():
    return must("GET", f"/sandboxes/{sandbox()}/steps")["steps"][-1]["number"]


def snapshot():
    return kept("snapshot", "/snapshots", lambda: must("POST", f"/sandboxes/{sandbox()}/snapshots", {})["id"])


def export():
    return must("GET", f"/snapshots/{snapshot()}/export?without_image=true")


def group():
    return kept("group", "/groups", lambda: must("POST", "/groups", {})["id"])


def volume():
    return kept("volume", "/volumes", lambda: must("POST", "/volumes", {"name": new_name()})["name"])


def file(path):
    name = new_name() + "/file"
    must("PUT", f"{path}/files?path={name}", data=b"text")
    return name


def folder(path):
    return os.path.dirname(file(path))


def artifact():
    def make():
        path = f"/sandboxes/{sandbox()}"
        return must("POST", path + "/artifacts", {"path": file(path)})["id"]

    return kept("artifact", "/artifacts", make)


def image():
    must("POST", "/images/pull", {"image": IMAGE, "if_missing": True})
    return IMAGE


def template():
    def make():
        name = new_name()
        must("POST", f"/templates/{name}/build", {"from": IMAGE})
        return name

    return kept("template", "/templates", make)


def build():
    return must("GET", "/builds", params={"template": template()})["builds"][0]["id"]


def secret():
    must("PUT", "/secrets/REAL", {"value": "a long enough value", "hosts": ["ok.test"]})
    return "REAL"


def key():
    return listed("key", "/keys", lambda: must("POST", "/keys", {})["id"])


def webhook():
    return listed("webhook", "/webhooks", lambda: must("POST", "/webhooks", {"url": "http://ok.test/"})["id"])


def tar():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return packed.getvalue()
