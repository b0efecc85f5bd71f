-- +goose Up
ALTER TABLE sandboxes ADD COLUMN gpus INTEGER NOT NULL DEFAULT 0;
-- These are empty on one machine. They let it share its queries with a fleet.
ALTER TABLE sandboxes ADD COLUMN node TEXT NOT NULL DEFAULT '';
ALTER TABLE builds ADD COLUMN node TEXT NOT NULL DEFAULT '';
ALTER TABLE usage_marks ADD COLUMN node TEXT NOT NULL DEFAULT '';
