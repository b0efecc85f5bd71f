-- +goose Up
-- The network rules and limits that the sandbox had, in JSON. Empty in the rows of earlier builds.
ALTER TABLE snapshots ADD COLUMN egress text NOT NULL DEFAULT '';
ALTER TABLE steps ADD COLUMN egress text NOT NULL DEFAULT '';
