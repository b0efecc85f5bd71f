-- +goose Up
CREATE TABLE snapshots (
    seq           INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    project       TEXT NOT NULL,
    name          TEXT NOT NULL,
    sandbox_id    TEXT NOT NULL,
    template      TEXT NOT NULL,
    isolation     TEXT NOT NULL,
    env           TEXT NOT NULL,
    cpus          INTEGER NOT NULL,
    memory_mib    INTEGER NOT NULL,
    disk_mib      INTEGER NOT NULL,
    max_processes INTEGER NOT NULL,
    has_memory    INTEGER NOT NULL,
    bytes         INTEGER NOT NULL,
    created_at    INTEGER NOT NULL
) STRICT;

CREATE INDEX snapshots_by_project ON snapshots (project, seq);
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (project, name) WHERE name != '';
