-- +goose Up
-- One row for each UTC day and thing. It has its own name and labels, since it outlives that thing's record.
CREATE TABLE usage (
    day                  TEXT NOT NULL,
    project              TEXT NOT NULL,
    subject              TEXT NOT NULL,
    name                 TEXT NOT NULL,
    labels               TEXT NOT NULL,
    running_seconds      REAL NOT NULL,
    cpu_seconds          REAL NOT NULL,
    reserved_cpu_seconds REAL NOT NULL,
    memory_gib_seconds   REAL NOT NULL,
    disk_gib_seconds     REAL NOT NULL,
    archive_gib_seconds  REAL NOT NULL,
    sent_bytes           INTEGER NOT NULL,
    received_bytes       INTEGER NOT NULL,
    PRIMARY KEY (day, project, subject)
) STRICT, WITHOUT ROWID;

CREATE INDEX usage_by_subject ON usage (subject);

-- How far each machine has been counted.
CREATE TABLE usage_marks (
    machine_id TEXT PRIMARY KEY,
    at         INTEGER NOT NULL,
    cpu_ns     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    seq       INTEGER PRIMARY KEY,
    at        INTEGER NOT NULL,
    project   TEXT NOT NULL,
    actor     TEXT NOT NULL,
    address   TEXT NOT NULL,
    operation TEXT NOT NULL,
    target    TEXT NOT NULL,
    made      TEXT NOT NULL,
    outcome   TEXT NOT NULL
) STRICT;

CREATE INDEX audit_by_project ON audit (project, seq);
