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

// Templates implements template.Store.
func (s *TemplateStore) Templates(ctx context.Context) ([]template.Record, error) {
	return selectAll(ctx, s.readers, recordColumn[template.Record], `SELECT record FROM templates`, nil)
}
