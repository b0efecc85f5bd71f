-- +goose Up
-- The names of the templates that have changed lately, so that a node need not read all templates after each build.
CREATE TABLE template_changes (revision bigint PRIMARY KEY, project text NOT NULL, name text NOT NULL);

-- +goose StatementBegin
-- The row in revisions stays locked until the commit, so the changes become visible in the order of their revisions.
CREATE FUNCTION note_template_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    latest bigint;
BEGIN
    INSERT INTO revisions VALUES ('templates', 1) ON CONFLICT (topic) DO UPDATE SET revision = revisions.revision + 1 RETURNING revision INTO latest;
    INSERT INTO template_changes VALUES (latest, coalesce(NEW.project, OLD.project), coalesce(NEW.name, OLD.name));
    DELETE FROM template_changes WHERE revision <= latest - 10000;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER is_noted AFTER INSERT OR UPDATE OR DELETE ON templates FOR EACH ROW EXECUTE FUNCTION note_template_change();
