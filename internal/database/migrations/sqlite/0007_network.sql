-- +goose Up
-- JSON.
ALTER TABLE sandboxes ADD COLUMN network TEXT NOT NULL DEFAULT '{"disabled":true}';

CREATE TABLE ceilings (
    project TEXT PRIMARY KEY,
    ceiling TEXT NOT NULL
) STRICT;

CREATE TABLE secrets (
    project    TEXT NOT NULL,
    name       TEXT NOT NULL,
    binding    TEXT NOT NULL,
    sealed     BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    PRIMARY KEY (project, name)
) STRICT;

CREATE TABLE traffic (
    sandbox_id TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    protocol   TEXT NOT NULL,
    name       TEXT NOT NULL,
    address    TEXT NOT NULL,
    port       INTEGER NOT NULL,
    reason     TEXT NOT NULL,
    count      INTEGER NOT NULL,
    sent       INTEGER NOT NULL,
    received   INTEGER NOT NULL,
    first_at   INTEGER NOT NULL,
    last_at    INTEGER NOT NULL,
    PRIMARY KEY (sandbox_id, outcome, protocol, name, address, port, reason)
) STRICT, WITHOUT ROWID;

-- +goose StatementBegin
CREATE TRIGGER traffic_is_forgotten_with_its_sandbox AFTER DELETE ON sandboxes
BEGIN
    DELETE FROM traffic WHERE sandbox_id = old.id;
END;
-- +goose StatementEnd
