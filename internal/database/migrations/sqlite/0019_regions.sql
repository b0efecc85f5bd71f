-- +goose Up
-- An edge's mark on a create that it may withdraw.
ALTER TABLE sandboxes ADD COLUMN attempt TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN node_price REAL NOT NULL DEFAULT 0;
