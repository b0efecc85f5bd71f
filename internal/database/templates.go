package database

import (
	"context"

	"ramet/internal/image/template"
)

// TemplateStore stores templates, and their builds.
type TemplateStore struct{ *core }

// PutTemplates implements template.Store.
func (s *TemplateStore) PutTemplates(ctx context.Context, records ...template.Record) error {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `INSERT INTO templates (project, name, record) VALUES (@project, @name, @record)
		ON CONFLICT (project, name) DO UPDATE SET record = excluded.record`
	var statements []statement
	for _, r := range records {
		statements = append(statements, newStatement(query, params{"project": r.Project, "name": r.Name, "record": asJSON(&r)}))
	}
	return s.durable.transact(ctx, statements...)
}

// DeleteTemplates implements template.Store.
func (s *TemplateStore) DeleteTemplates(ctx context.Context, project string, names ...string) error {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `DELETE FROM templates WHERE project = @project AND name = @name`
	var statements []statement
	for _, name := range names {
		statements = append(statements, newStatement(query, params{"project": project, "name": name}))
	}
	return s.durable.transact(ctx, statements...)
}

// Templates returns the templates of all projects.
func (s *TemplateStore) Templates(ctx context.Context) ([]template.Record, error) {
	return selectAll(ctx, s.readers, recordColumn[template.Record], `SELECT record FROM templates`, nil)
}

// keptTemplateChanges is for how many revisions the trigger note_template_change keeps the names.
const keptTemplateChanges = 10000

// TemplateChanges implements template.Store.
func (s *TemplateStore) TemplateChanges(ctx context.Context, since int64) (template.Changes, error) {
	// The revision is read first, so that a change which comes meanwhile is read again by the next call.
	revision, err := s.revision(ctx)
	if err != nil {
		return template.Changes{}, err
	}
	if since > 0 && since <= revision {
		changes, err := s.changesSince(ctx, since)
		if err != nil {
			return template.Changes{}, err
		}
		latest, err := s.revision(ctx)
		if err != nil {
			return template.Changes{}, err
		}
		if latest-since <= keptTemplateChanges {
			changes.Revision = revision
			return changes, nil
		}
	}
	all, err := s.Templates(ctx)
	return template.Changes{Revision: revision, IsAll: true, Records: all}, err
}

func (s *TemplateStore) revision(ctx context.Context) (int64, error) {
	return selectValue[int64](ctx, s.readers, `SELECT `+s.dialect.fragments().templatesRevision, nil)
}

func (s *TemplateStore) changesSince(ctx context.Context, since int64) (changes template.Changes, _ error) {
	type change struct {
		key    template.Key
		record *template.Record
	}
	resultColumns := func(c *change) columns {
		return columns{"project": &c.key.Project, "name": &c.key.Name, "record": asJSON(&c.record)}
	}
	const query = `SELECT project, name, coalesce(record, 'null') AS record
		FROM (SELECT DISTINCT project, name FROM template_changes WHERE revision > @since) AS changed LEFT JOIN templates USING (project, name)`
	found, err := selectAll(ctx, s.readers, resultColumns, query, params{"since": since})
	for _, each := range found {
		if each.record == nil {
			changes.Deleted = append(changes.Deleted, each.key)
		} else {
			changes.Records = append(changes.Records, *each.record)
		}
	}
	return changes, err
}
