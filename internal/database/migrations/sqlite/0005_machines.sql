-- +goose Up
ALTER TABLE sandboxes ADD COLUMN machine_id TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN token TEXT NOT NULL DEFAULT '';
UPDATE sandboxes SET machine_id = id;
UPDATE sandboxes SET token = id || '_' || lower(hex(randomblob(16))) WHERE state != 'ended';
