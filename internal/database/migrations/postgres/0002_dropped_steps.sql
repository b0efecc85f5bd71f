-- +goose Up
-- This only adds, so nodes that know only the first schema run on, and can start.
-- A later migration that they could not work with must raise the version.
CREATE TABLE oldest_compatible_schema (version bigint NOT NULL);
INSERT INTO oldest_compatible_schema VALUES (1);

ALTER TABLE steps
    -- What the stored step before has, and this one lacks. Null in the steps of earlier builds.
    ADD COLUMN replaced_bytes bigint,
    -- Why it has no snapshot.
    ADD COLUMN failure text NOT NULL DEFAULT '',
    ADD COLUMN failure_detail text NOT NULL DEFAULT '';

-- Each row is a run of steps that one limit has dropped.
CREATE TABLE dropped_steps (
    sandbox_id   bytewise NOT NULL,
    first_number bigint NOT NULL,
    last_number  bigint NOT NULL,
    by_limit     text NOT NULL,
    first_at     bigint NOT NULL,
    last_at      bigint NOT NULL,
    PRIMARY KEY (sandbox_id, first_number)
);

-- +goose StatementBegin
CREATE FUNCTION history_has_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM dropped_steps WHERE sandbox_id = new.id;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER history_has_ended AFTER UPDATE OF state ON sandboxes FOR EACH ROW
    WHEN (new.state = 'ended' AND new.history_steps > 0) EXECUTE FUNCTION history_has_ended();
