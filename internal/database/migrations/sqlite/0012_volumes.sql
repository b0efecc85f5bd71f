-- +goose Up
-- JSON, or empty.
ALTER TABLE sandboxes ADD COLUMN mounts TEXT NOT NULL DEFAULT '';

CREATE INDEX sandboxes_with_mounts ON sandboxes (project) WHERE mounts != '' AND state != 'ended';

CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    name       TEXT NOT NULL,
    size_mib   INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    UNIQUE (project, name)
) STRICT;
