-- +goose Up
-- What the stored step before has, and this one lacks. Null in the steps of earlier builds.
ALTER TABLE steps ADD COLUMN replaced_bytes INTEGER;
-- Why it has no snapshot.
ALTER TABLE steps ADD COLUMN failure TEXT NOT NULL DEFAULT '';
ALTER TABLE steps ADD COLUMN failure_detail TEXT NOT NULL DEFAULT '';

-- Each row is a run of steps that one limit has dropped.
CREATE TABLE dropped_steps (
    sandbox_id   TEXT NOT NULL,
    first_number INTEGER NOT NULL,
    last_number  INTEGER NOT NULL,
    by_limit     TEXT NOT NULL,
    first_at     INTEGER NOT NULL,
    last_at      INTEGER NOT NULL,
    PRIMARY KEY (sandbox_id, first_number)
) STRICT;

-- +goose StatementBegin
CREATE TRIGGER dropped_steps_end_with_their_sandbox AFTER UPDATE OF state ON sandboxes WHEN new.state = 'ended' AND new.history_steps > 0
BEGIN
    DELETE FROM dropped_steps WHERE sandbox_id = new.id;
END;
-- +goose StatementEnd
