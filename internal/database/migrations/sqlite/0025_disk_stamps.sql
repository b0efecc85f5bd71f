-- +goose Up
-- The stamp of the step's files, by which a later change to them shows. Zero if its machine gives none.
ALTER TABLE steps ADD COLUMN disk_stamp INTEGER NOT NULL DEFAULT 0;
