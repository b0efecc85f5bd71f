-- +goose Up
-- This only adds, so older nodes run on.
ALTER TABLE sandboxes
    -- Set by a pause that was asked for. It then pauses where another would end.
    ADD COLUMN was_paused boolean NOT NULL DEFAULT false,
    -- The moment of the snapshot that it falls back on.
    ADD COLUMN saved_at bigint NOT NULL DEFAULT 0,
    -- Equal to paused_at for as long as it has lost state, and has not been resumed.
    ADD COLUMN lost_at bigint NOT NULL DEFAULT 0,
    ADD COLUMN loss_reported boolean NOT NULL DEFAULT false,
    -- How far use can move a deadline that no caller has set.
    ADD COLUMN hold_until bigint NOT NULL DEFAULT 0;

-- Nothing says who asked for an earlier pause, so each is kept.
UPDATE sandboxes SET was_paused = true WHERE snapshot != '';
UPDATE sandboxes SET saved_at = paused_at WHERE snapshot != '' AND notice NOT LIKE 'it went back %';
UPDATE sandboxes SET lost_at = paused_at WHERE state = 'paused' AND notice LIKE 'it went back %';
