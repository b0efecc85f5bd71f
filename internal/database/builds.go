package database

import (
	"context"
	"database/sql"
	"time"

	"ramet/internal/image/template"
	"ramet/internal/sys/errdefs"
)

// PutBuild implements template.Store.
func (s *TemplateStore) PutBuild(ctx context.Context, b template.Build, log template.Log) error {
	return s.quick.transact(ctx,
		statement{`INSERT INTO builds (id, project, name, tags, state, started_at, ended_at, node) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (id) DO UPDATE SET state = excluded.state, ended_at = excluded.ended_at`,
			[]any{b.ID, b.Project, b.Name, encode(b.Tags), b.State, toMicros(b.StartedAt), toMicros(b.EndedAt), s.node()}},
		statement{`INSERT INTO build_logs (id, dropped, text) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET dropped = excluded.dropped, text = excluded.text`, []any{b.ID, log.Dropped, log.Text}},
	)
}

const buildColumns = `id, project, name, tags, state, started_at, ended_at`

func scanBuild(rows *sql.Rows, more ...any) (b template.Build, err error) {
	var tags []byte
	if err = rows.Scan(append([]any{&b.ID, &b.Project, &b.Name, &tags, &b.State, micros{&b.StartedAt}, micros{&b.EndedAt}}, more...)...); err == nil {
		err = decode(tags, &b.Tags)
	}
	return b, err
}

// Builds implements template.Store.
func (s *TemplateStore) Builds(ctx context.Context, project string) ([]template.Build, error) {
	scan := func(rows *sql.Rows) (template.Build, error) { return scanBuild(rows) }
	return selectAll(ctx, s.readers, scan, `SELECT `+buildColumns+` FROM builds WHERE project = ? ORDER BY started_at DESC`, project)
}

// BuildLog implements template.Store.
func (s *TemplateStore) BuildLog(ctx context.Context, project, id string) (_ template.Build, log template.Log, _ error) {
	scan := func(rows *sql.Rows) (template.Build, error) { return scanBuild(rows, &log.Dropped, &log.Text) }
	found, err := selectAll(ctx, s.readers, scan, `SELECT `+buildColumns+`, dropped, text FROM builds JOIN build_logs USING (id) WHERE project = ? AND id = ?`, project, id)
	if err != nil {
		return template.Build{}, log, err
	} else if len(found) == 0 {
		return template.Build{}, log, errdefs.New(errdefs.NotFound, "there is no build %.50q; only the recent ones are kept", id)
	}
	return found[0], log, nil
}

// TrimBuilds implements template.Store.
func (s *TemplateStore) TrimBuilds(ctx context.Context, project string, perOutcome, inAll int) error {
	_, err := s.quick.exec(ctx, `DELETE FROM builds WHERE id IN (
		SELECT id FROM (
			SELECT id, row_number() OVER (PARTITION BY name, state ORDER BY ended_at DESC) AS among_its_like, row_number() OVER (ORDER BY ended_at DESC) AS among_all
			FROM builds WHERE project = ? AND state != ?
		) AS ranked WHERE among_its_like > ? OR among_all > ?)`, project, template.Building, perOutcome, inAll)
	return err
}

// DeleteBuilds implements template.Store.
func (s *TemplateStore) DeleteBuilds(ctx context.Context, project, name string) error {
	_, err := s.quick.exec(ctx, `DELETE FROM builds WHERE project = ? AND name = ? AND state != ?`, project, name, template.Building)
	return err
}

// FailBuilds implements template.Store.
func (s *TemplateStore) FailBuilds(ctx context.Context, at time.Time, lastLine string) error {
	return s.quick.transact(ctx, failBuilds(s.node(), at, lastLine)...)
}

func failBuilds(node string, at time.Time, lastLine string) []statement {
	return []statement{
		{`UPDATE build_logs SET text = text || CASE WHEN text = '' OR text LIKE '%' || ?1 THEN '' ELSE ?1 END || ?2
			WHERE id IN (SELECT id FROM builds WHERE state = ?3 AND node = ?4)`, []any{"\n", lastLine, template.Building, node}},
		{`UPDATE builds SET state = ?, ended_at = ? WHERE state = ? AND node = ?`, []any{template.Failed, toMicros(at), template.Building, node}},
	}
}
