-- +goose Up
-- Each node's directory. Its mark has the same values, unless this is an older copy of the database.
CREATE TABLE data_directories (
    id     text PRIMARY KEY,
    -- Each start draws one.
    run    text NOT NULL,
    -- This grows after each record that names something in the directory.
    serial bigint NOT NULL
);
