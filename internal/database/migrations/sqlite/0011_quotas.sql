-- +goose Up
CREATE TABLE quotas (
    project TEXT PRIMARY KEY,
    quota   TEXT NOT NULL -- JSON
) STRICT;
