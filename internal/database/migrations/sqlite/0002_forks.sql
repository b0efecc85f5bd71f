-- +goose Up
ALTER TABLE sandboxes ADD COLUMN parent_id TEXT NOT NULL DEFAULT '';
