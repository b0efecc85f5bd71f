-- +goose Up
ALTER TABLE sandboxes ADD COLUMN image TEXT NOT NULL DEFAULT '';
ALTER TABLE snapshots ADD COLUMN image TEXT NOT NULL DEFAULT '';
-- JSON, or empty for those of the built-in templates.
ALTER TABLE sandboxes ADD COLUMN defaults TEXT NOT NULL DEFAULT '';
ALTER TABLE snapshots ADD COLUMN defaults TEXT NOT NULL DEFAULT '';

-- A record is JSON.
CREATE TABLE images (
    project   TEXT NOT NULL,
    reference TEXT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (project, reference)
) STRICT;

CREATE TABLE templates (
    project TEXT NOT NULL,
    name    TEXT NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (project, name)
) STRICT;
