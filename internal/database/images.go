package database

import (
	"context"
	"database/sql"

	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
)

func scanJSON[Record any](rows *sql.Rows) (record Record, err error) {
	var encoded []byte
	if err = rows.Scan(&encoded); err == nil {
		err = decode(encoded, &record)
	}
	return record, err
}

// PutImage implements library.Store.
func (s *ImageStore) PutImage(ctx context.Context, r imagecache.Record) error {
	_, err := s.durable.exec(ctx, `INSERT INTO images (project, reference, record) VALUES (?, ?, ?) ON CONFLICT (project, reference) DO UPDATE SET record = excluded.record`, r.Project, r.Reference, encode(r))
	return err
}

// DeleteImage implements library.Store.
func (s *ImageStore) DeleteImage(ctx context.Context, project, reference string) (bool, error) {
	deleted, err := s.durable.exec(ctx, `DELETE FROM images WHERE project = ? AND reference = ?`, project, reference)
	return deleted > 0, err
}

// Images implements library.Store.
func (s *ImageStore) Images(ctx context.Context, project, from string, limit int) ([]imagecache.Record, error) {
	return selectAll(ctx, s.readers, scanJSON[imagecache.Record], `SELECT record FROM images WHERE project = ? AND reference >= ? ORDER BY reference LIMIT ?`, project, from, limit)
}

// PutTemplates implements template.Store.
func (s *TemplateStore) PutTemplates(ctx context.Context, records ...template.Record) error {
	defer s.tell(ctx)
	var all []statement
	for _, r := range records {
		all = append(all, statement{`INSERT INTO templates (project, name, record) VALUES (?, ?, ?) ON CONFLICT (project, name) DO UPDATE SET record = excluded.record`, []any{r.Project, r.Name, encode(r)}})
	}
	return s.durable.transact(ctx, all...)
}

// DeleteTemplates implements template.Store.
func (s *TemplateStore) DeleteTemplates(ctx context.Context, project string, names ...string) error {
	defer s.tell(ctx)
	var all []statement
	for _, name := range names {
		all = append(all, statement{`DELETE FROM templates WHERE project = ? AND name = ?`, []any{project, name}})
	}
	return s.durable.transact(ctx, all...)
}

// Templates implements template.Store.
func (s *TemplateStore) Templates(ctx context.Context) ([]template.Record, error) {
	return selectAll(ctx, s.readers, scanJSON[template.Record], `SELECT record FROM templates`)
}
