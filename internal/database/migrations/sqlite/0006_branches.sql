-- +goose Up
ALTER TABLE sandboxes ADD COLUMN group_id TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN history_steps INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN history_mib INTEGER NOT NULL DEFAULT 0;
-- A JSON list of fork points, or empty.
ALTER TABLE sandboxes ADD COLUMN lineage TEXT NOT NULL DEFAULT '';

CREATE INDEX sandboxes_by_group ON sandboxes (group_id) WHERE group_id != '';
CREATE INDEX sandboxes_with_lineage ON sandboxes (project) WHERE lineage != '';
CREATE INDEX sandboxes_with_pause ON sandboxes (project) WHERE snapshot != '';

CREATE TABLE groups (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    lease_ns   INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    ending     INTEGER NOT NULL
) STRICT;

CREATE TABLE steps (
    sandbox_id TEXT NOT NULL,
    number     INTEGER NOT NULL,
    kind       TEXT NOT NULL,
    command    TEXT NOT NULL,
    process_id TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    exit_code  INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    snapshot   TEXT NOT NULL,
    -- Null until its snapshot is on the disk.
    bytes      INTEGER,
    PRIMARY KEY (sandbox_id, number)
) STRICT;

CREATE UNIQUE INDEX steps_by_process ON steps (sandbox_id, process_id) WHERE process_id != '';

-- +goose StatementBegin
CREATE TRIGGER steps_end_with_their_sandbox AFTER UPDATE OF state ON sandboxes WHEN new.state = 'ended' AND new.history_steps > 0
BEGIN
    DELETE FROM steps WHERE sandbox_id = new.id;
END;
-- +goose StatementEnd
