-- +goose Up
CREATE TABLE archive_keys (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    wrapped BLOB NOT NULL,
    retired INTEGER NOT NULL
) STRICT;

CREATE TABLE archived (
    snapshot TEXT PRIMARY KEY,
    project  TEXT NOT NULL,
    key_id   TEXT NOT NULL,
    bytes    INTEGER NOT NULL,
    contents BLOB NOT NULL
) STRICT;

-- Each object that this server has written, or has begun to.
CREATE TABLE archive_objects (
    name         TEXT PRIMARY KEY,
    bytes        INTEGER NOT NULL,
    unused_since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE artifacts (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    project    TEXT NOT NULL,
    name       TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    path       TEXT NOT NULL,
    bytes      INTEGER NOT NULL,
    sha256     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX artifacts_by_project ON artifacts (project, seq);
CREATE INDEX artifacts_to_expire ON artifacts (expires_at) WHERE expires_at != 0;
