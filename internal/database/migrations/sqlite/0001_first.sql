-- +goose Up
-- Times are microseconds since 1970.

CREATE TABLE keys (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    project    TEXT NOT NULL,
    name       TEXT NOT NULL,
    admin      INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE sandboxes (
    seq             INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    project         TEXT NOT NULL,
    template        TEXT NOT NULL,
    isolation       TEXT NOT NULL,
    cpus            INTEGER NOT NULL,
    memory_mib      INTEGER NOT NULL,
    disk_mib        INTEGER NOT NULL,
    max_processes   INTEGER NOT NULL,
    env             TEXT NOT NULL,
    state           TEXT NOT NULL,
    created_at      INTEGER NOT NULL,
    deadline        INTEGER NOT NULL,
    ended_at        INTEGER NOT NULL,
    end_reason      TEXT NOT NULL,
    end_detail      TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    fingerprint     TEXT NOT NULL
) STRICT;

CREATE INDEX sandboxes_by_state ON sandboxes (project, state, seq);
CREATE UNIQUE INDEX sandboxes_by_key ON sandboxes (project, idempotency_key) WHERE idempotency_key != '';
