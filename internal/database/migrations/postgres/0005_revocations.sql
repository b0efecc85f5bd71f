-- +goose Up
-- The id of the key that each ends with. It is empty for the server's own, and where that was not recorded.
ALTER TABLE keys ADD COLUMN made_by text NOT NULL DEFAULT '';
ALTER TABLE webhooks ADD COLUMN key_id text NOT NULL DEFAULT '';

-- When each project last lost a key that could get tokens. Those of 0.1.0 name no key, and so end with any.
CREATE TABLE revocations (project text PRIMARY KEY, at bigint NOT NULL);
-- The audit log does not say whose key it was, so its latest counts for all projects.
INSERT INTO revocations SELECT '*', at FROM audit WHERE operation = 'revokeKey' AND outcome = 'ok' ORDER BY at DESC LIMIT 1;

-- A trigger also sees what a node of 0.1.0 revokes.
-- +goose StatementBegin
CREATE FUNCTION key_is_revoked() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO revocations VALUES (old.project, now_us()) ON CONFLICT (project) DO UPDATE SET at = greatest(revocations.at, excluded.at);
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER key_is_revoked AFTER DELETE ON keys FOR EACH ROW WHEN (old.scope != 'read') EXECUTE FUNCTION key_is_revoked();
