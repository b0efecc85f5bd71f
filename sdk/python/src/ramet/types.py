"""Plain data that goes to the server and comes back. docs/openapi.json has each field's limits."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ._wire import Seconds

State = Literal["running", "paused", "ended"]
Isolation = Literal["gvisor", "microvm"]


@dataclass(kw_only=True)
class Idle:
    """What becomes of a sandbox that has had no request, stream or port traffic."""

    after: Seconds | None = None
    action: Literal["pause", "delete"] | None = None
    delete_paused_after: Seconds | None = None
    """Holds for any pause."""
    files_only: bool = False


@dataclass(kw_only=True)
class History:
    max_steps: int | None = None
    max_mib: int | None = None
    """Bounds what the steps hold besides the newest, which always stays."""


@dataclass
class Login:
    """One at a registry. It has a username and a password, or one of the tokens that Docker stores under these names."""

    username: str = ""
    password: str = field(default="", repr=False)
    identity_token: str | None = field(default=None, repr=False)
    registry_token: str | None = field(default=None, repr=False)


@dataclass
class Mount:
    volume: str
    path: str
    read_only: bool = False


@dataclass(kw_only=True)
class Egress:
    """A rule is an address, a CIDR range, a domain, *.domain or *, with an optional :port or :from-to."""

    allow: list[str] | None = None
    """If it is set, all that may be reached."""
    deny: list[str] | None = None
    """Wins over `allow`, unless the rule is *."""
    max_kib_per_second: int | None = None
    max_connections: int | None = None


@dataclass(kw_only=True)
class HeaderRule:
    """Has the gateway set a header in a sandbox's HTTPS requests for a host, which is a domain or *.domain."""

    host: str
    name: str
    value: str | None = field(default=None, repr=False)
    """It is never shown. A rule without one keeps the value that it has."""


@dataclass(kw_only=True)
class Network(Egress):
    """By default a sandbox reaches the public internet, and has private ports."""

    disabled: bool = False
    """Leaves no way out at all. Port URLs still work."""
    secrets: list[str] | None = None
    """Those that the gateway adds to the sandbox's requests."""
    headers: list[HeaderRule] | None = None
    """E2B's `network.rules`. `set_network` keeps them if this is None, and removes them if it is empty."""
    link: str | None = None
    """A private network, whose members reach each other by name or id."""
    public: bool = False
    """Opens all port URLs to anyone."""
    public_ports: list[int] | None = None
    wake: bool = False
    """Lets a request to a port URL resume the sandbox."""
    port_host: str | None = None
    """The Host that its servers are given, such as "localhost:{port}"."""


@dataclass(kw_only=True)
class SandboxInfo:
    id: str
    name: str | None = None
    state: State
    persistent: bool
    parent_id: str | None = None
    """The sandbox that it was forked from."""
    template: str
    """Empty if it was made from an image."""
    image: str | None = None
    isolation: str
    cpus: int
    memory_mib: int
    disk_mib: int
    max_processes: int
    gpus: int = 0
    created_at: datetime
    expires_at: datetime | None = None
    deletes_at: datetime | None = None
    """When a paused one is deleted."""
    ended_at: datetime | None = None
    labels: dict[str, str] = field(default_factory=dict)
    idle: Idle | None = None
    group: str | None = None
    history: History | None = None
    network: Network
    mounts: list[Mount] = field(default_factory=list)
    archived: bool = False
    """Its pause is in the archive, so a resume takes longer."""
    access_token: str | None = field(default=None, repr=False)
    """Works as an `api_key`, for only this sandbox's commands, code, files and ports."""
    machine_id: str
    """Names its cgroup on the host."""
    node: str | None = None
    """In a fleet, the node that runs it, or last did."""
    node_price: float = 0
    """What an hour of that whole node cost when it took the sandbox."""
    notice: str | None = None
    """Why the server paused it unasked, took it back to its last save, or could not save it."""
    state_lost: bool = False
    """It went back to its last save, and refuses to be used until it is resumed."""
    saved_at: datetime | None = None
    """The moment of its last pause or background save, to which a crash would take it back."""
    end_reason: str | None = None
    end_detail: str | None = None


@dataclass(kw_only=True)
class Step:
    """A sandbox's whole state just after something was done in it."""

    number: int
    kind: Literal["start", "command", "cell", "merge", "promote", "rewind", "changes"]
    command: str
    outcome: str | None = None
    exit_code: int | None = None
    process_id: str | None = None
    """A command's, whose output may still be kept."""
    available: bool
    """False if its state could not be stored."""
    not_stored_reason: Literal["no_space", "save_failed", "server_stopped", "node_lost", "unknown"] | None = None
    not_stored_detail: str | None = None
    """The reason in words."""
    bytes: int | None = None
    """The disk space that it has added to the earlier steps. None unless it has reached the disk."""
    created_at: datetime


@dataclass(kw_only=True)
class DroppedSteps:
    """A run of steps that one limit has dropped."""

    first: int
    last: int
    limit: Literal["max_steps", "max_mib", "unknown"]
    detail: str
    """The limit in words."""
    first_at: datetime | None = None
    """When the run began. None if its limit is unknown."""
    last_at: datetime | None = None
    """When the run last grew."""


@dataclass(kw_only=True)
class Timeline:
    """All of a sandbox's history. Each list has the oldest first."""

    dropped: list[DroppedSteps]
    steps: list[Step]


@dataclass
class TerminalSize:
    columns: int = 80
    rows: int = 24


@dataclass(kw_only=True)
class Context:
    """One interpreter, with variables of its own."""

    id: str
    language: str
    state: Literal["idle", "busy", "dead"]


@dataclass(kw_only=True)
class FileInfo:
    """For a symbolic link, it describes the link."""

    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: str
    """In octal, such as "0644"."""
    owner: str
    group: str
    modified_at: datetime
    target: str | None = None
    """What a symbolic link points to."""


@dataclass(kw_only=True)
class FileEvent:
    type: Literal["create", "write", "remove", "rename", "chmod"]
    """A rename is of the old name."""
    path: str


@dataclass(kw_only=True)
class Traffic:
    """The sum of a sandbox's attempts at one destination that had one outcome."""

    protocol: Literal["tcp", "udp", "dns", "port", "other"]
    name: str | None = None
    address: str | None = None
    port: int | None = None
    outcome: Literal["allowed", "refused", "failed"]
    reason: str | None = None
    count: int
    sent_bytes: int
    received_bytes: int
    first_at: datetime
    last_at: datetime


@dataclass(kw_only=True)
class Port:
    url: str
    public: bool
    token: str = field(repr=False)
    """Opens all of the sandbox's port URLs, in the header X-Ramet-Token."""


@dataclass(kw_only=True)
class Link:
    """A URL that works for anyone who has it, for a time."""

    url: str
    expires_at: datetime


@dataclass(kw_only=True)
class Metrics:
    at: datetime
    cpus: int
    busy_cpus: float
    """The mean since an earlier measurement."""
    memory_mib: int
    memory_bytes: int
    disk_mib: int
    disk_bytes: int
    files: int
    sent_bytes: int
    received_bytes: int


@dataclass(kw_only=True)
class Ref:
    """A state of files: a sandbox, one of its steps, or a snapshot. The empty one is the template."""

    sandbox: str | None = None
    step: int | None = None
    snapshot: str | None = None


@dataclass(kw_only=True)
class FileState:
    type: Literal["file", "directory", "symlink", "other"]
    mode: str
    uid: int
    gid: int
    size: int
    target: str | None = None
    xattrs: str | None = None


@dataclass(kw_only=True)
class Change:
    path: str
    kind: Literal["added", "removed", "changed"]
    old: FileState | None = None
    new: FileState | None = None
    patch: str | None = None
    no_patch: Literal["binary", "too_large"] | None = None
    """Why a file's data is not shown."""


@dataclass(kw_only=True)
class Diff:
    changes: list[Change] = field(default_factory=list)
    truncated: bool


@dataclass(kw_only=True)
class Conflict:
    path: str
    reason: str


@dataclass(kw_only=True)
class Merge(Diff):
    """Conflicts are not an error; with any, nothing was changed."""

    merged: bool
    conflicts: list[Conflict] = field(default_factory=list)


@dataclass
class HiddenFile:
    """Added last to a grading, at an absolute path."""

    path: str
    data: str | bytes
    executable: bool = False
