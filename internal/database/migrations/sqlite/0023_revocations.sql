-- +goose Up
-- The id of the key that each ends with. It is empty for the server's own, and where that was not recorded.
ALTER TABLE keys ADD COLUMN made_by TEXT NOT NULL DEFAULT '';
ALTER TABLE webhooks ADD COLUMN key_id TEXT NOT NULL DEFAULT '';

-- When each project last lost a key that could get tokens. Those of 0.1.0 name no key, and so end with any.
CREATE TABLE revocations (project TEXT PRIMARY KEY, at INTEGER NOT NULL) STRICT;
-- The audit log does not say whose key it was, so its latest counts for all projects.
INSERT INTO revocations SELECT '*', at FROM audit WHERE operation = 'revokeKey' AND outcome = 'ok' ORDER BY at DESC LIMIT 1;

-- This clock has only milliseconds, so it is rounded up.
-- +goose StatementBegin
CREATE TRIGGER key_is_revoked AFTER DELETE ON keys WHEN old.scope != 'read'
BEGIN
    INSERT OR REPLACE INTO revocations VALUES (old.project, CAST(unixepoch('subsec') * 1000000 AS INTEGER) + 1000);
END;
-- +goose StatementEnd
