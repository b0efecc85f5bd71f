package database

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"time"

	"ramet/internal/project/usage"
)

var amountColumns = strings.Fields("running_seconds cpu_seconds reserved_cpu_seconds memory_gib_seconds disk_gib_seconds archive_gib_seconds sent_bytes received_bytes")

func eachAmount(pattern string) string {
	var parts []string
	for _, column := range amountColumns {
		parts = append(parts, strings.ReplaceAll(pattern, "#", column))
	}
	return strings.Join(parts, ", ")
}

// A sandbox's record gives its project, name and labels, for as long as that is there.
var addUsage = `INSERT INTO usage (day, project, subject, name, labels, ` + eachAmount("#") + `)
	SELECT ?1, coalesce(project, ?2), ?3, coalesce(name, ?4), coalesce(labels, ''), CAST(?5 AS FLOAT), CAST(?6 AS FLOAT), CAST(?7 AS FLOAT),
		CAST(?8 AS FLOAT), CAST(?9 AS FLOAT), CAST(?10 AS FLOAT), CAST(?11 AS BIGINT), CAST(?12 AS BIGINT)
	FROM (SELECT 1) AS one LEFT JOIN sandboxes ON id = ?3 WHERE coalesce(project, ?2) != ''
	ON CONFLICT (day, project, subject) DO UPDATE SET labels = excluded.labels, ` + eachAmount("# = usage.# + excluded.#")

// AddUsage implements usage.Store.
func (s *UsageStore) AddUsage(ctx context.Context, entries []usage.Entry, marks []usage.Mark) error {
	var all []statement
	for _, e := range entries {
		all = append(all, statement{addUsage, []any{
			e.Day, e.Project, e.ID, e.Name,
			e.RunningSeconds, e.CPUSeconds, e.ReservedCPUSeconds, e.MemoryGiBSeconds, e.DiskGiBSeconds, e.ArchiveGiBSeconds, e.SentBytes, e.ReceivedBytes,
		}})
	}
	for _, m := range marks {
		if m.At.IsZero() {
			all = append(all, statement{`DELETE FROM usage_marks WHERE machine_id = ? AND node = ?`, []any{m.MachineID, s.node()}})
		} else {
			all = append(all, statement{`INSERT INTO usage_marks VALUES (?, ?, ?, ?) ON CONFLICT (` + s.pick(``, `node, `) + `machine_id) DO UPDATE SET at = excluded.at, cpu_ns = excluded.cpu_ns`,
				[]any{m.MachineID, toMicros(m.At), int64(m.CPUTime), s.node()}})
		}
	}
	return s.quick.transact(ctx, all...)
}

// UsageMarks implements usage.Store.
func (s *UsageStore) UsageMarks(ctx context.Context) ([]usage.Mark, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (m usage.Mark, err error) {
		err = rows.Scan(&m.MachineID, micros{&m.At}, &m.CPUTime)
		return m, err
	}, `SELECT machine_id, at, cpu_ns FROM usage_marks WHERE node = ?`, s.node())
}

// Usage implements usage.Store.
func (s *UsageStore) Usage(ctx context.Context, q usage.Query) ([]usage.Row, error) {
	label := s.pick(`(SELECT value FROM json_each(coalesce(nullif(labels, ''), '{}')) WHERE key = ?)`, `(nullif(labels, '')::json ->> ?::text) COLLATE "C"`)
	group, args := map[usage.Grouping]string{usage.BySubject: `subject, max(name)`, usage.ByDay: `day, ''`, usage.ByProject: `project, ''`}[q.By], []any{}
	if q.By == usage.ByLabel {
		group, args = `coalesce(`+label+`, ''), ''`, append(args, q.Label)
	}
	where := `day BETWEEN ? AND ? AND ? IN ('', project)`
	if args = append(args, q.From, q.To, q.Project); q.Subject != "" {
		where, args = where+` AND subject = ?`, append(args, q.Subject)
	}
	for _, name := range slices.Sorted(maps.Keys(q.Labels)) {
		where, args = where+` AND `+label+` = ?`, append(args, name, q.Labels[name])
	}
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (r usage.Row, err error) {
		err = rows.Scan(&r.Key, &r.Name,
			&r.RunningSeconds, &r.CPUSeconds, &r.ReservedCPUSeconds, &r.MemoryGiBSeconds, &r.DiskGiBSeconds, &r.ArchiveGiBSeconds, &r.SentBytes, &r.ReceivedBytes)
		return r, err
	}, `WITH grouped (key, name, `+eachAmount("#")+`) AS (SELECT `+group+`, `+eachAmount("sum(#)")+` FROM usage WHERE `+where+` GROUP BY 1)
		SELECT * FROM grouped WHERE key >= ? ORDER BY key LIMIT ?`, append(args, q.First, q.Limit)...)
}

// ForgetUsage removes the days before a time's.
func (s *UsageStore) ForgetUsage(ctx context.Context, before time.Time) error {
	return s.quick.drain(ctx, `DELETE FROM usage WHERE (day, project, subject) IN (SELECT day, project, subject FROM usage WHERE day < ? LIMIT 200)`, usage.Day(before))
}

// Holdings returns the sandboxes, snapshots and artifacts that have something stored. Only an artifact's DiskBytes are set.
func (s *UsageStore) Holdings(ctx context.Context) ([]usage.Holding, error) {
	from, query, args := s.readers, holdings, []any(nil)
	if s.shared != nil {
		from, query, args = s.shared.slow, sharedHoldings, []any{s.shared.node, s.shared.leads.Load()}
	}
	return selectAll(ctx, from, func(rows *sql.Rows) (h usage.Holding, err error) {
		var snapshots string
		err = rows.Scan(&h.Project, &h.ID, &h.Name, micros{&h.Since}, &snapshots, &h.DiskBytes, &h.ArchiveBytes)
		h.Snapshots = strings.Fields(snapshots)
		return h, err
	}, query, args...)
}

const holdings = `WITH held (project, id, name, since, snapshot) AS (
			SELECT project, id, name, created_at, id FROM snapshots
			UNION SELECT project, id, name, max(created_at, paused_at), snapshot FROM sandboxes WHERE snapshot != ''
			UNION SELECT project, id, name, max(sandboxes.created_at, paused_at), steps.snapshot FROM steps JOIN sandboxes ON id = sandbox_id WHERE steps.snapshot != '')
		SELECT held.project, id, name, since, group_concat(snapshot, ' '), 0, coalesce(max(bytes), 0) FROM held LEFT JOIN archived USING (snapshot) GROUP BY id
		UNION ALL SELECT project, id, name, created_at, '', bytes, 0 FROM artifacts`

// sharedHoldings has each node count its own sandboxes, and the leader all else. What is in the bucket counts as archived.
const sharedHoldings = `WITH mine AS (SELECT * FROM sandboxes WHERE state != 'ended' AND (node = ?1 OR (node = '' AND ?2))),
	held (project, id, name, since, snapshot) AS (
		SELECT project, id, name, created_at, id FROM snapshots WHERE ?2
		UNION SELECT project, id, name, greatest(created_at, paused_at), snapshot FROM mine WHERE snapshot != ''
		UNION SELECT project, id, name, greatest(mine.created_at, paused_at), steps.snapshot FROM steps JOIN mine ON id = sandbox_id WHERE steps.snapshot != '')
	SELECT held.project, id, held.name, since, string_agg(snapshot, ' '), 0, coalesce(max(bytes), 0) FROM held LEFT JOIN bundles ON bundles.name = 'snapshots/' || snapshot GROUP BY 1, 2, 3, 4
	UNION ALL SELECT project, id, name, created_at, '', 0, bytes FROM artifacts WHERE ?2`

// Census is how many of a project's sandboxes are in a state.
type Census struct {
	Project, State string
	Count          int
}

// CountSandboxes leaves out those that have ended. The counts of a fleet's nodes add up to the whole.
func (s *SandboxRecords) CountSandboxes(ctx context.Context) ([]Census, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (c Census, err error) {
		err = rows.Scan(&c.Project, &c.State, &c.Count)
		return c, err
	}, `SELECT project, state, count(*) FROM sandboxes WHERE state != 'ended' AND (node = ? OR (node = '' AND ?)) GROUP BY project, state`, s.node(), s.shared == nil || s.shared.leads.Load())
}
