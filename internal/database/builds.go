package database

import (
	"context"
	"time"

	"ramet/internal/image/template"
	"ramet/internal/sys/errdefs"
)

func buildColumns(b *template.Build) columns {
	return columns{
		"id":         &b.ID,
		"project":    &b.Project,
		"name":       &b.Name,
		"tags":       asJSON(&b.Tags),
		"state":      &b.State,
		"started_at": micros{&b.StartedAt},
		"ended_at":   micros{&b.EndedAt},
	}
}

func buildLogColumns(log *template.Log) columns {
	return columns{"dropped": &log.Dropped, "text": &log.Text}
}

// PutBuild implements template.Store.
func (s *TemplateStore) PutBuild(ctx context.Context, b template.Build, log template.Log) error {
	const putBuild = `INSERT INTO builds (id, project, name, tags, state, started_at, ended_at, node)
		VALUES (@id, @project, @name, @tags, @state, @started_at, @ended_at, @node)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, ended_at = excluded.ended_at`
	const putLog = `INSERT INTO build_logs (id, dropped, text) VALUES (@id, @dropped, @text)
		ON CONFLICT (id) DO UPDATE SET dropped = excluded.dropped, text = excluded.text`
	return s.quick.transact(ctx,
		newStatement(putBuild, buildColumns(&b).with(params{"node": s.dialect.nodeName()})),
		newStatement(putLog, buildLogColumns(&log).with(params{"id": b.ID})),
	)
}

// Builds implements template.Store.
func (s *TemplateStore) Builds(ctx context.Context, project string) ([]template.Build, error) {
	query := `SELECT ` + columnList(buildColumns) + ` FROM builds WHERE project = @project ORDER BY started_at DESC`
	return selectAll(ctx, s.readers, buildColumns, query, params{"project": project})
}

// BuildLog implements template.Store.
func (s *TemplateStore) BuildLog(ctx context.Context, project, id string) (template.Build, template.Log, error) {
	type result struct {
		build template.Build
		log   template.Log
	}
	resultColumns := func(r *result) columns { return buildColumns(&r.build).with(buildLogColumns(&r.log)) }
	query := `SELECT ` + columnList(resultColumns) + ` FROM builds JOIN build_logs USING (id) WHERE project = @project AND id = @id`
	found, err := selectAll(ctx, s.readers, resultColumns, query, params{"project": project, "id": id})
	if err != nil {
		return template.Build{}, template.Log{}, err
	}
	if len(found) == 0 {
		return template.Build{}, template.Log{}, errdefs.New(errdefs.NotFound, "there is no build %.50q; only the recent ones are kept", id)
	}
	return found[0].build, found[0].log, nil
}

// TrimBuilds implements template.Store.
func (s *TemplateStore) TrimBuilds(ctx context.Context, project string, perOutcome, inAll int) error {
	const query = `DELETE FROM builds WHERE id IN (
		SELECT id FROM (
			SELECT id,
				row_number() OVER (PARTITION BY name, state ORDER BY ended_at DESC) AS rank_in_outcome,
				row_number() OVER (ORDER BY ended_at DESC) AS rank_in_all
			FROM builds WHERE project = @project AND state != @building
		) AS ranked WHERE rank_in_outcome > @per_outcome OR rank_in_all > @in_all)`
	return s.quick.exec(ctx, query, params{"project": project, "building": template.Building, "per_outcome": perOutcome, "in_all": inAll})
}

// DeleteBuilds implements template.Store.
func (s *TemplateStore) DeleteBuilds(ctx context.Context, project, name string) error {
	const query = `DELETE FROM builds WHERE project = @project AND name = @name AND state != @building`
	return s.quick.exec(ctx, query, params{"project": project, "name": name, "building": template.Building})
}

// FailBuilds implements template.Store.
func (s *TemplateStore) FailBuilds(ctx context.Context, at time.Time, lastLine string) error {
	return s.quick.transact(ctx, failBuilds(s.dialect.nodeName(), at, lastLine)...)
}

// failBuilds returns the statements that end a node's unfinished builds, and add a line to the log of each.
func failBuilds(node string, at time.Time, lastLine string) []statement {
	const endLogs = `UPDATE build_logs SET text = text || CASE WHEN text = '' OR text LIKE '%' || @newline THEN '' ELSE @newline END || @last_line
		WHERE id IN (SELECT id FROM builds WHERE state = @building AND node = @node)`
	const endBuilds = `UPDATE builds SET state = @failed, ended_at = @at WHERE state = @building AND node = @node`
	values := params{"node": node, "at": toMicros(at), "newline": "\n", "last_line": lastLine, "building": template.Building, "failed": template.Failed}
	return []statement{newStatement(endLogs, values), newStatement(endBuilds, values)}
}
