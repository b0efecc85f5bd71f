package database

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ramet/internal/project/usage"
)

// UsageStore stores what each sandbox, snapshot, volume and artifact has used on each day.
type UsageStore struct{ *core }

func amountColumns(a *usage.Amounts) columns {
	return columns{
		"running_seconds":      &a.RunningSeconds,
		"cpu_seconds":          &a.CPUSeconds,
		"reserved_cpu_seconds": &a.ReservedCPUSeconds,
		"memory_gib_seconds":   &a.MemoryGiBSeconds,
		"disk_gib_seconds":     &a.DiskGiBSeconds,
		"archive_gib_seconds":  &a.ArchiveGiBSeconds,
		"sent_bytes":           &a.SentBytes,
		"received_bytes":       &a.ReceivedBytes,
	}
}

// eachAmount returns a list with a copy of the pattern for each amount, whose name takes the place of #.
func eachAmount(pattern string) string {
	var parts []string
	for _, name := range columnNames(amountColumns) {
		parts = append(parts, strings.ReplaceAll(pattern, "#", name))
	}
	return strings.Join(parts, ", ")
}

// addUsage takes the project, the name and the labels from the sandbox's record, for as long as there is one.
var addUsage = `INSERT INTO usage (day, project, subject, name, labels, ` + eachAmount("#") + `)
	SELECT @day, coalesce(project, @project), @subject, coalesce(name, @name), coalesce(labels, ''), ` + eachAmount("@#") + `
	FROM (SELECT 1) AS one LEFT JOIN sandboxes ON id = @subject WHERE coalesce(project, @project) != ''
	ON CONFLICT (day, project, subject) DO UPDATE SET labels = excluded.labels, ` + eachAmount("# = usage.# + excluded.#")

func markColumns(m *usage.Mark) columns {
	return columns{"machine_id": &m.MachineID, "at": micros{&m.At}, "cpu_ns": &m.CPUTime}
}

// AddUsage implements usage.Store.
func (s *UsageStore) AddUsage(ctx context.Context, entries []usage.Entry, marks []usage.Mark) error {
	var statements []statement
	for _, e := range entries {
		values := amountColumns(&e.Amounts).with(params{"day": e.Day, "project": e.Project, "subject": e.ID, "name": e.Name})
		statements = append(statements, newStatement(addUsage, values))
	}
	for _, mark := range marks {
		statements = append(statements, s.putMark(mark))
	}
	return s.quick.transact(ctx, statements...)
}

// putMark deletes a mark that has no time.
func (s *UsageStore) putMark(mark usage.Mark) statement {
	values := markColumns(&mark).with(params{"node": s.dialect.nodeName()})
	if mark.At.IsZero() {
		return newStatement(`DELETE FROM usage_marks WHERE machine_id = @machine_id AND node = @node`, values)
	}
	query := `INSERT INTO usage_marks (machine_id, at, cpu_ns, node) VALUES (@machine_id, @at, @cpu_ns, @node)
		ON CONFLICT (` + s.dialect.fragments().usageMarkKey + `) DO UPDATE SET at = excluded.at, cpu_ns = excluded.cpu_ns`
	return newStatement(query, values)
}

// UsageMarks implements usage.Store.
func (s *UsageStore) UsageMarks(ctx context.Context) ([]usage.Mark, error) {
	const query = `SELECT machine_id, at, cpu_ns FROM usage_marks WHERE node = @node`
	return selectAll(ctx, s.readers, markColumns, query, params{"node": s.dialect.nodeName()})
}

// Usage implements usage.Store.
func (s *UsageStore) Usage(ctx context.Context, q usage.Query) ([]usage.Row, error) {
	values := params{"from": q.From, "to": q.To, "project": q.Project, "subject": q.Subject, "label": q.Label, "first": q.First, "limit": q.Limit}
	where := `day BETWEEN @from AND @to AND @project IN ('', project)`
	if q.Subject != "" {
		where += ` AND subject = @subject`
	}
	for i, name := range slices.Sorted(maps.Keys(q.Labels)) {
		values[fmt.Sprint("name_", i)] = name
		values[fmt.Sprint("value_", i)] = q.Labels[name]
		where += fmt.Sprintf(` AND %s = @value_%d`, s.labelValue(fmt.Sprint("@name_", i)), i)
	}
	query := `WITH grouped (key, name, ` + eachAmount("#") + `) AS (
			SELECT ` + s.keyAndName(q.By) + `, ` + eachAmount("sum(#)") + ` FROM usage WHERE ` + where + ` GROUP BY 1)
		SELECT * FROM grouped WHERE key >= @first ORDER BY key LIMIT @limit`
	resultColumns := func(r *usage.Row) columns {
		return amountColumns(&r.Amounts).with(columns{"key": &r.Key, "name": &r.Name})
	}
	return selectAll(ctx, s.readers, resultColumns, query, values)
}

// keyAndName returns the two expressions that identify a row of a report.
func (s *UsageStore) keyAndName(by usage.Grouping) string {
	switch by {
	case usage.ByDay:
		return `day, ''`
	case usage.ByProject:
		return `project, ''`
	case usage.ByLabel:
		return `coalesce(` + s.labelValue("@label") + `, ''), ''`
	default:
		return `subject, max(name)`
	}
}

func (s *UsageStore) labelValue(parameter string) string {
	return fmt.Sprintf(s.dialect.fragments().labelValue, parameter)
}

// ForgetUsage deletes the days before the day of a time.
func (s *UsageStore) ForgetUsage(ctx context.Context, before time.Time) error {
	const query = `DELETE FROM usage WHERE (day, project, subject) IN (SELECT day, project, subject FROM usage WHERE day < @day LIMIT 200)`
	return s.quick.drain(ctx, query, params{"day": usage.Day(before)})
}

// Holdings returns the sandboxes, snapshots and artifacts that have something stored. DiskBytes is set only for artifacts.
func (s *UsageStore) Holdings(ctx context.Context) ([]usage.Holding, error) {
	resultColumns := func(h *usage.Holding) columns {
		return columns{
			"project":       &h.Project,
			"id":            &h.ID,
			"name":          &h.Name,
			"since":         micros{&h.Since},
			"snapshots":     words{&h.Snapshots},
			"disk_bytes":    &h.DiskBytes,
			"archive_bytes": &h.ArchiveBytes,
		}
	}
	values := params{"node": s.dialect.nodeName(), "is_leader": s.dialect.isLeader()}
	return selectAll(ctx, s.bulk, resultColumns, s.dialect.fragments().storedUsage, values)
}
