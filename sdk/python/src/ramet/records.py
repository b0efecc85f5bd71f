"""Plain data about what a server keeps besides sandboxes."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypedDict

from ._wire import Seconds
from .types import Egress, Isolation, Network

Scope = Literal["read", "sandboxes", "all"]


@dataclass(kw_only=True)
class Snapshot:
    """A stored state of a sandbox. Its name works wherever its id does."""

    id: str
    name: str | None = None
    sandbox_id: str | None = None
    template: str
    files_only: bool
    size_bytes: int
    """With what it shares."""
    created_at: datetime
    archived: bool = False
    network: Network | None = None
    """The rules and limits that its sandbox had, and that new ones inherit."""


@dataclass(kw_only=True)
class ChangedFile:
    """A name that a snapshot has changed over its image, or a directory above one."""

    path: str
    type: Literal["file", "directory", "symlink", "hardlink", "deleted", "other"]
    size: int
    mode: str
    opaque: bool = False
    """It hides all that the image has below it."""


@dataclass(kw_only=True)
class Volume:
    """A file system that several sandboxes can mount at once."""

    id: str
    name: str
    size_mib: int
    used_bytes: int
    host: bool = False
    """A folder of the host's, which is read-only and is not measured."""
    created_at: datetime


@dataclass(kw_only=True)
class Artifact:
    """A file that was saved from a sandbox."""

    id: str
    name: str
    sandbox_id: str
    path: str
    size_bytes: int
    sha256: str
    created_at: datetime
    expires_at: datetime | None = None


@dataclass(kw_only=True)
class ArchiveStatus:
    snapshots: int
    under_old_keys: int
    """Those that are still to be encrypted anew after a rotation."""
    objects: int
    size_bytes: int


@dataclass(kw_only=True)
class DiskTotal:
    """The disk space of one kind of data. What several kinds share counts for the first of them."""

    kind: str
    count: int
    size_bytes: int
    reclaimable_bytes: int


@dataclass(kw_only=True)
class DiskItem:
    """One image or one runtime."""

    kind: str
    id: str
    project: str | None = None
    names: list[str] = field(default_factory=list)
    """The first 10 of the references and the templates that stand for it."""
    own_bytes: int
    """What no other image has."""
    shared_bytes: int
    reclaimable: bool
    used_at: datetime | None = None


@dataclass(kw_only=True)
class _DiskAnswer:
    node: str | None = None
    other_nodes: list[str] = field(default_factory=list)
    project: str | None = None
    """None if the answer is about the whole server."""
    items: list[DiskItem] = field(default_factory=list)
    """The largest come first."""
    more_items: int
    """How many the limit has left out."""


@dataclass(kw_only=True)
class DiskUsage(_DiskAnswer):
    size_bytes: int
    reclaimable_bytes: int
    running_bytes: int
    """What running sandboxes have written since their last saves. It is not in `size_bytes`."""
    totals: list[DiskTotal] = field(default_factory=list)


@dataclass(kw_only=True)
class Freed:
    """What a prune has freed of one kind of data."""

    kind: str
    count: int
    size_bytes: int


@dataclass(kw_only=True)
class Pruned(_DiskAnswer):
    dry_run: bool
    freed_bytes: int
    freed: list[Freed] = field(default_factory=list)


@dataclass(kw_only=True)
class Group:
    """Sandboxes that are all deleted when its lease runs out. Forks join their parent's."""

    id: str
    lease: Seconds
    created_at: datetime
    expires_at: datetime


@dataclass(kw_only=True)
class LayerProgress:
    layer: int
    layers: int
    bytes: int
    total: int
    """0 if it is not known."""
    done: bool
    cached: bool


@dataclass(kw_only=True)
class Image:
    reference: str
    digest: str
    layers: int
    size_bytes: int
    """Unpacked, with what it shares."""
    evicted: bool
    """Its next use fetches the same digest again."""
    pulled_at: datetime


@dataclass(kw_only=True)
class PullError:
    code: str
    """As in RametError. A pull that has failed with "unavailable" may work later."""
    message: str


@dataclass(kw_only=True)
class PullResult:
    """An image of a list, or why its pull has failed."""

    reference: str
    """As it was given."""
    image: Image | None = None
    error: PullError | None = None


@dataclass(kw_only=True)
class Progress:
    """An event of a pull or a build."""

    type: Literal["layer", "step", "output", "result"]
    text: str = ""
    layer: LayerProgress | None = None
    reference: str | None = None
    """In the pull of a list, the image that the event is about."""
    result: PullResult | None = None


@dataclass(kw_only=True)
class Startup:
    """What runs before a template's snapshot is taken. Each probe that is set must succeed."""

    command: str | None = None
    """It runs on in every sandbox, as the process "start"."""
    ready_port: int | None = None
    ready_path: str | None = None
    """It must answer a GET at `ready_port` with a status below 400."""
    ready_command: str | None = None
    timeout: Seconds | None = None
    """Defaults to a minute. A stack gets this long too, or by default five minutes."""
    copies: bool | None = None
    """Has sandboxes be copies of one run. Otherwise a command that leaves programs running is run for each."""
    use_entrypoint: bool | None = None
    """Starts the build's ENTRYPOINT and CMD, and probes with its HEALTHCHECK. `command` then replaces CMD, and `ready_command` HEALTHCHECK."""


@dataclass(kw_only=True)
class Compose:
    """A stack of containers, which runs in each sandbox of a template."""

    files: list[str] | None = None
    """Paths in the build's context. Without any, docker compose looks for its usual names."""


class BuildStep(TypedDict, total=False):
    """It has one of these, or `copy` and `to`."""

    run: str
    copy: list[str]
    to: str
    env: dict[str, str]
    workdir: str
    user: str


@dataclass(kw_only=True)
class Template:
    """One tag of a template, as NAME:TAG."""

    name: str
    size_bytes: int
    built_at: datetime
    cpus: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None
    start: Startup | None = None
    isolation: Isolation | None = None
    pool: int = 0
    """How many sandboxes are kept ready."""
    network: Network | None = None
    """The rules and limits that its start command has, and its sandboxes inherit."""
    compose: Compose | None = None
    """Set if its sandboxes run a stack."""


@dataclass(kw_only=True)
class Build:
    """One attempt to make a template."""

    id: str
    template: str
    tags: list[str] = field(default_factory=list)
    state: Literal["building", "succeeded", "failed"]
    started_at: datetime
    ended_at: datetime | None = None


@dataclass(kw_only=True)
class EventData:
    project: str
    sandbox_id: str | None = None
    snapshot_id: str | None = None
    name: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    detail: str | None = None


@dataclass(kw_only=True)
class Event:
    """A change in the life of a sandbox or a snapshot."""

    id: str
    type: str
    """sandbox.created, .paused, .resumed, .replaced, .resized, .archived or .ended; snapshot.created, .archived or .deleted."""
    timestamp: datetime
    data: EventData


@dataclass(kw_only=True)
class Webhook:
    """An address that is told of events, as Standard Webhooks has it."""

    id: str
    url: str
    types: list[str] = field(default_factory=list)
    created_at: datetime
    pending: int
    given_up: int
    """These wait for `retry`."""
    last_error: str | None = None
    secret: str | None = field(default=None, repr=False)
    """Verifies signatures. Only `create` gives it."""


@dataclass(kw_only=True)
class Secret:
    """Its value cannot be read back."""

    name: str
    hosts: list[str] = field(default_factory=list)
    header: str | None = None
    format: str | None = None
    username: str | None = None
    created_at: datetime
    updated_at: datetime


@dataclass(kw_only=True)
class Key:
    id: str
    project: str
    name: str
    admin: bool
    scope: Scope
    created_at: datetime
    expires_at: datetime | None = None
    made_by: str | None = None
    """The id of the key that it ends with, unless that is the server's own."""
    secret: str = field(default="", repr=False)
    """Only `create` gives it."""


@dataclass(kw_only=True)
class Quota:
    """What a project may have. None is no limit."""

    sandboxes: int | None = None
    cpus: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    requests_per_second: int | None = None
    volume_mib: int | None = None
    artifact_mib: int | None = None
    isolation: str | None = None
    """That of its sandboxes, unless they or their templates name one."""


@dataclass(kw_only=True)
class QuotaUse:
    """The sum of a project's running sandboxes."""

    sandboxes: int
    cpus: int
    memory_mib: int
    gpus: int = 0


@dataclass(kw_only=True)
class QuotaStatus(Quota):
    used: QuotaUse


@dataclass(kw_only=True)
class Ceiling(Egress):
    """The operator's settings for each sandbox of a project."""

    open: list[str] | None = None
    """What may be reached of the private ranges and the host."""
    private_ports: bool = False
    """Lets no port URL be public."""


@dataclass(kw_only=True)
class UsageRow:
    """The use of one sandbox, label value, day or project."""

    key: str
    name: str | None = None
    running_seconds: float
    cpu_seconds: float
    reserved_cpu_seconds: float
    memory_gib_seconds: float
    disk_gib_seconds: float
    archive_gib_seconds: float
    sent_bytes: int
    received_bytes: int
    cost: float | None = None
    """At today's prices."""


@dataclass(kw_only=True)
class Usage:
    rows: list[UsageRow] = field(default_factory=list)
    currency: str | None = None
    """None if the server has no prices."""


@dataclass(kw_only=True)
class AuditEntry:
    """One request that could change something, or look inside something."""

    at: datetime
    project: str
    actor: str
    """A key's id, admin for the server's own key, token:SANDBOX, or empty for a stranger."""
    address: str
    operation: str
    target: str
    made: str | None = None
    """The id of what it has made or changed."""
    outcome: str
    """ok, or the code of its error."""
