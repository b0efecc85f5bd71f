-- +goose Up
-- The directory that this database belongs to. Its mark has the same values, unless this is an older copy.
CREATE TABLE data_directories (
    id     TEXT PRIMARY KEY,
    -- Each start draws one.
    run    TEXT NOT NULL,
    -- This grows after each record that names something in the directory.
    serial INTEGER NOT NULL
) STRICT;
