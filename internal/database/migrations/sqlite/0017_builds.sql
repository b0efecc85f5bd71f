-- +goose Up
CREATE TABLE builds (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    -- The template's, without a tag.
    name       TEXT NOT NULL,
    -- JSON.
    tags       TEXT NOT NULL,
    state      TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at   INTEGER NOT NULL
) STRICT;

CREATE INDEX builds_of_a_project ON builds (project, started_at);

-- Apart, so that a list reads no log.
CREATE TABLE build_logs (
    id      TEXT PRIMARY KEY,
    dropped INTEGER NOT NULL,
    text    TEXT NOT NULL
) STRICT;

-- +goose StatementBegin
CREATE TRIGGER a_log_goes_with_its_build AFTER DELETE ON builds BEGIN
    DELETE FROM build_logs WHERE id = OLD.id;
END;
-- +goose StatementEnd
