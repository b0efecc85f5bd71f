-- +goose Up
-- These two are JSON, or empty.
ALTER TABLE sandboxes ADD COLUMN labels TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN idle TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN paused_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN purge_at INTEGER NOT NULL DEFAULT 0;
UPDATE sandboxes SET paused_at = unixepoch() * 1000000 WHERE state = 'paused';

CREATE INDEX sandboxes_to_purge ON sandboxes (purge_at) WHERE purge_at != 0;

-- The triggers keep this as an index of the column labels.
CREATE TABLE labels (
    seq     INTEGER NOT NULL,
    name    TEXT NOT NULL,
    value   TEXT NOT NULL,
    project TEXT NOT NULL,
    state   TEXT NOT NULL,
    PRIMARY KEY (seq, name)
) STRICT, WITHOUT ROWID;

CREATE INDEX labels_by_value ON labels (project, name, value, seq);
CREATE INDEX labels_by_state ON labels (project, name, value, state, seq);

-- +goose StatementBegin
CREATE TRIGGER labels_are_added AFTER INSERT ON sandboxes WHEN new.labels != ''
BEGIN
    INSERT INTO labels SELECT new.seq, key, value, new.project, new.state FROM json_each(new.labels);
END;

CREATE TRIGGER labels_are_changed AFTER UPDATE ON sandboxes WHEN new.labels != old.labels OR (new.labels != '' AND new.state != old.state)
BEGIN
    DELETE FROM labels WHERE seq = old.seq;
    INSERT INTO labels SELECT new.seq, key, value, new.project, new.state FROM json_each(coalesce(nullif(new.labels, ''), '{}'));
END;

CREATE TRIGGER labels_are_forgotten AFTER DELETE ON sandboxes WHEN old.labels != ''
BEGIN
    DELETE FROM labels WHERE seq = old.seq;
END;
-- +goose StatementEnd
