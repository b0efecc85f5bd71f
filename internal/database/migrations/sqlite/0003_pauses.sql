-- +goose Up
ALTER TABLE sandboxes ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN persistent INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN ttl_ns INTEGER NOT NULL DEFAULT 300000000000;
ALTER TABLE sandboxes ADD COLUMN snapshot TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN notice TEXT NOT NULL DEFAULT '';

CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (project, name) WHERE name != '' AND state != 'ended';
