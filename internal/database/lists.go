package database

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"ramet/internal/sandbox"
)

// Sandboxes implements sandbox.Store.
func (s *SandboxRecords) Sandboxes(ctx context.Context, q sandbox.Query) ([]sandbox.Record, error) {
	// The search goes down the index of the rarest label, if there is one.
	query, args := `SELECT seq FROM sandboxes AS found WHERE true`, []any{}
	names, err := s.rarestFirst(ctx, q)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		if args = append(args, name, q.Labels[name]); i == 0 {
			query = `SELECT seq FROM labels AS found WHERE name = ? AND value = ?`
		} else {
			query += ` AND EXISTS (SELECT 1 FROM labels WHERE seq = found.seq AND name = ? AND value = ?)`
		}
	}
	inGroup := `group_id = ? AND group_id != ''`
	if names != nil {
		inGroup = `EXISTS (SELECT 1 FROM sandboxes WHERE seq = found.seq AND group_id = ?)`
	}
	for _, filter := range [][2]string{
		{`project = ?`, q.Project},
		{`state = ?`, string(q.State)},
		{inGroup, q.Group},
		{`node = ?`, q.Node},
		{`EXISTS (SELECT 1 FROM sandboxes WHERE seq = found.seq AND ? IN (template, image, substr(template, 1, instr(template || ':', ':') - 1)))`, q.Template},
	} {
		if filter[1] != "" {
			query, args = query+` AND `+filter[0], append(args, filter[1])
		}
	}
	if q.Live {
		query += ` AND state IN ('running', 'paused')`
	}
	if !q.Since.IsZero() {
		query, args = query+` AND EXISTS (SELECT 1 FROM sandboxes WHERE seq = found.seq AND created_at >= ?)`, append(args, toMicros(q.Since))
	}
	beyond, order := `<`, ` ORDER BY seq DESC`
	if q.OldestFirst {
		beyond, order = `>`, ` ORDER BY seq`
	}
	if q.After != "" {
		query, args = query+` AND seq `+beyond+` (SELECT seq FROM sandboxes WHERE id = ? AND project = ?)`, append(args, q.After, q.Project)
	}
	return selectAll(ctx, s.readers, scanSandbox, s.selectSandboxes()+`WHERE seq IN (`+query+order+` LIMIT ?)`+order, append(args, cmp.Or(q.Limit, math.MaxInt32))...)
}

func (s *core) rarestFirst(ctx context.Context, q sandbox.Query) ([]string, error) {
	names, counts := slices.Sorted(maps.Keys(q.Labels)), make(map[string]int)
	for i := 0; len(names) > 1 && i < len(names); i++ {
		count, err := selectAll(ctx, s.readers, scanOne[int],
			`SELECT count(*) FROM (SELECT 1 FROM labels WHERE project = ? AND name = ? AND value = ? LIMIT 5000) AS some_of_them`, q.Project, names[i], q.Labels[names[i]])
		if err != nil {
			return nil, err
		}
		counts[names[i]] = count[0]
	}
	slices.SortStableFunc(names, func(a, b string) int { return counts[a] - counts[b] })
	return names, nil
}
