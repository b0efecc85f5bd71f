-- +goose Up
ALTER TABLE sandboxes ADD COLUMN cause TEXT NOT NULL DEFAULT '';

-- Triggers write the events, and their deliveries, so that none can be lost between a change and its telling.
CREATE TABLE events (
    seq         INTEGER PRIMARY KEY,
    at          INTEGER NOT NULL DEFAULT (CAST(unixepoch('subsec') * 1000 AS INTEGER) * 1000),
    project     TEXT NOT NULL,
    type        TEXT NOT NULL,
    sandbox_id  TEXT NOT NULL,
    snapshot_id TEXT NOT NULL DEFAULT '',
    name        TEXT NOT NULL,
    labels      TEXT NOT NULL DEFAULT '',
    reason      TEXT NOT NULL DEFAULT '',
    detail      TEXT NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX events_by_project ON events (project, seq);
CREATE INDEX events_by_sandbox ON events (sandbox_id, seq);

CREATE TABLE webhooks (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    url        TEXT NOT NULL,
    types      TEXT NOT NULL, -- JSON; an empty list is all
    sealed     BLOB NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE INDEX webhooks_by_project ON webhooks (project);

-- A row goes once its event has been delivered. due_at is -1 once it has been given up.
CREATE TABLE deliveries (
    webhook    TEXT NOT NULL,
    event      INTEGER NOT NULL,
    attempts   INTEGER NOT NULL DEFAULT 0,
    due_at     INTEGER NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (event, webhook)
) STRICT, WITHOUT ROWID;

CREATE INDEX deliveries_by_time ON deliveries (webhook, due_at, event);

-- +goose StatementBegin
CREATE TRIGGER events_are_delivered AFTER INSERT ON events
BEGIN
    INSERT INTO deliveries (webhook, event) SELECT id, new.seq FROM webhooks
        WHERE project = new.project AND (types = '[]' OR instr(types, '"' || new.type || '"'));
END;

CREATE TRIGGER deliveries_go_with_their_event AFTER DELETE ON events
BEGIN
    DELETE FROM deliveries WHERE event = old.seq;
END;

CREATE TRIGGER deliveries_go_with_their_webhook AFTER DELETE ON webhooks
BEGIN
    DELETE FROM deliveries WHERE webhook = old.id;
END;

CREATE TRIGGER sandbox_is_created AFTER INSERT ON sandboxes
BEGIN
    INSERT INTO events (project, type, sandbox_id, name, labels, reason, detail) VALUES (new.project, 'sandbox.created', new.id, new.name, new.labels,
        iif(new.parent_id = '', 'requested', 'forked'), 'from ' || coalesce(nullif(new.parent_id, ''), nullif(new.template, ''), new.image));
END;

CREATE TRIGGER sandbox_changes_state AFTER UPDATE ON sandboxes WHEN new.state != old.state OR new.machine_id != old.machine_id
BEGIN
    INSERT INTO events (project, type, sandbox_id, name, labels, reason, detail) VALUES (new.project,
        'sandbox.' || CASE WHEN new.state != 'running' THEN new.state WHEN old.state = 'running' THEN 'replaced' ELSE 'resumed' END,
        new.id, new.name, new.labels, iif(new.state = 'ended', new.end_reason, new.cause),
        CASE new.state WHEN 'ended' THEN new.end_detail WHEN 'paused' THEN new.notice ELSE '' END);
END;

CREATE TRIGGER sandbox_is_resized AFTER UPDATE ON sandboxes WHEN new.cpus != old.cpus OR new.memory_mib != old.memory_mib OR new.disk_mib != old.disk_mib
BEGIN
    INSERT INTO events (project, type, sandbox_id, name, labels, reason, detail) VALUES (new.project, 'sandbox.resized', new.id, new.name, new.labels,
        iif(new.machine_id = old.machine_id, 'requested', new.cause), format('to %d CPUs, %d MiB of memory and %d MiB of disk', new.cpus, new.memory_mib, new.disk_mib));
END;

CREATE TRIGGER snapshot_is_created AFTER INSERT ON snapshots
BEGIN
    INSERT INTO events (project, type, sandbox_id, snapshot_id, name, reason) VALUES (new.project, 'snapshot.created', new.sandbox_id, new.id, new.name, 'requested');
END;

CREATE TRIGGER snapshot_is_deleted AFTER DELETE ON snapshots
BEGIN
    INSERT INTO events (project, type, sandbox_id, snapshot_id, name, reason) VALUES (old.project, 'snapshot.deleted', old.sandbox_id, old.id, old.name, 'requested');
END;

CREATE TRIGGER something_is_archived AFTER INSERT ON archived
BEGIN
    INSERT INTO events (project, type, sandbox_id, name, labels) SELECT project, 'sandbox.archived', id, name, labels FROM sandboxes
        WHERE project = new.project AND snapshot != '' AND snapshot = new.snapshot AND state = 'paused';
    INSERT INTO events (project, type, sandbox_id, snapshot_id, name) SELECT project, 'snapshot.archived', sandbox_id, id, name FROM snapshots WHERE id = new.snapshot;
END;
-- +goose StatementEnd
