-- +goose Up
-- Set by a pause that was asked for. It then pauses where another would end.
ALTER TABLE sandboxes ADD COLUMN was_paused INTEGER NOT NULL DEFAULT 0;
-- The moment of the snapshot that it falls back on.
ALTER TABLE sandboxes ADD COLUMN saved_at INTEGER NOT NULL DEFAULT 0;
-- Equal to paused_at for as long as it has lost state, and has not been resumed.
ALTER TABLE sandboxes ADD COLUMN lost_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN loss_reported INTEGER NOT NULL DEFAULT 0;
-- How far use can move a deadline that no caller has set.
ALTER TABLE sandboxes ADD COLUMN hold_until INTEGER NOT NULL DEFAULT 0;

-- Nothing says who asked for an earlier pause, so each is kept.
UPDATE sandboxes SET was_paused = 1 WHERE snapshot != '';
UPDATE sandboxes SET saved_at = paused_at WHERE snapshot != '' AND notice NOT LIKE 'it went back %';
UPDATE sandboxes SET lost_at = paused_at WHERE state = 'paused' AND notice LIKE 'it went back %';
