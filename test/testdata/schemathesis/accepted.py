"""For each operation, a request that the server accepts. Hardly any that is generated from nothing would be."""

import world

PATH_PARAMETERS = {
    "id": world.sandbox, "process": world.process, "context": world.context, "port": world.port, "snapshot": world.snapshot,
    "group": world.group, "volume": world.volume, "artifact": world.artifact, "key": world.key, "webhook": world.webhook,
    "build": world.build, "project": lambda: "other", "node": lambda: "one",
}
NAMES = {"secrets": world.secret, "templates": world.template}
SANDBOXES = {"resumeSandbox": world.paused, "archiveSandbox": world.paused, "promote": world.child}
ON_FOLDERS = ("/list", "/watch", "/archive", "/mkdir")

BODIES = {
    **dict.fromkeys(["exec", "execStream", "startProcess"], lambda: {"command": "echo out; echo err >&2"}),
    **dict.fromkeys(["runCode", "runCodeStream"], lambda: {"code": "print(1); 2"}),
    **dict.fromkeys(["writeArchive", "writeVolumeArchive"], world.tar),
    **dict.fromkeys(["writeFile", "writeVolumeFile", "writeInput"], lambda: b"text"),
    "buildTemplate": lambda: {"from": world.IMAGE, "steps": [{"run": "echo built"}]},
    "cancel": lambda: {"idempotency_key": world.new_name()},
    "withdrawCreate": lambda: {"idempotency_key": world.new_name(), "attempt": "none"},
    "commitTemplate": lambda: {"from": {"snapshot": world.snapshot()}},
    "createVolume": lambda: {"name": world.new_name()},
    "createWebhook": lambda: {"url": "http://ok.test/"},
    "diff": lambda: {"from": {"snapshot": world.snapshot()}, "to": {"sandbox": world.sandbox()}},
    "grade": lambda: {"snapshot": world.snapshot(), "from": {"sandbox": world.sandbox()}, "paths": ["/home/user"], "command": "true"},
    "importSnapshot": world.export,
    "merge": lambda: {"from": {"sandbox": world.child()}},
    "prune": lambda: {"dry_run": True},
    "pullImage": lambda: {"image": world.IMAGE},
    "pullImages": lambda: {"images": [world.IMAGE]},
    "resizeProcess": lambda: {"columns": 100, "rows": 30},
    "resizeSandbox": lambda: {"cpus": 1},
    "resizeVolume": lambda: {"size_mib": 64},
    "rewind": lambda: {"step": world.step()},
    "rollBack": lambda: {"snapshot": world.snapshot()},
    "saveArtifact": lambda: {"path": world.file("/sandboxes/" + world.sandbox())},
    "setMounts": lambda: {"mounts": [{"volume": world.volume(), "path": "/mnt/volume"}]},
    "setSecret": lambda: {"value": "a long enough value", "hosts": ["ok.test"]},
    "signalProcess": lambda: {"signal": "SIGCONT"},
    "tagTemplate": lambda: {"name": world.new_name()},
    "updateSandbox": lambda: {"labels": {"a": "b"}},
    "updateTemplate": lambda: {"pool": 0},
}


def path_parameter(operation, path, name):
    if name == "name":
        return NAMES[path.split("/")[3]]()
    if name == "id" and operation in SANDBOXES:
        return SANDBOXES[operation]()
    return PATH_PARAMETERS[name]()


def query(operation, path):
    if "/files" in path and "/snapshots/" not in path:
        owner = "/volumes/" + world.volume() if "/volumes/" in path else "/sandboxes/" + world.sandbox()
        place = {"path": world.folder(owner) if path.endswith(ON_FOLDERS) else world.file(owner)}
        return {**place, "destination": world.new_name()} if path.endswith("/move") else place
    if operation in ("deleteImage", "exportImage"):
        return {"image": world.image()}
    return {"deleteVolume": {"force": "true"}, "exportSnapshot": {"without_image": "true"}}.get(operation, {})


def body(operation):
    return BODIES.get(operation, dict)()
