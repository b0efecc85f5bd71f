package database

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"ramet/internal/sandbox"
)

// Sandboxes implements sandbox.Store.
//
// An inner query finds the numbers of one page. It goes down the index of the rarest label if the caller gives labels.
func (s *SandboxRecords) Sandboxes(ctx context.Context, q sandbox.Query) ([]sandbox.Record, error) {
	labels, err := s.rarestLabelsFirst(ctx, q)
	if err != nil {
		return nil, err
	}
	values := params{
		"project": q.Project, "state": q.State, "group": q.Group, "node": q.Node, "template": q.Template,
		"since": toMicros(q.Since), "after": q.After, "limit": cmp.Or(q.Limit, math.MaxInt32),
	}
	table := "sandboxes"
	conditions := []string{"true"}
	for i, name := range labels {
		values[fmt.Sprint("name_", i)] = name
		values[fmt.Sprint("value_", i)] = q.Labels[name]
		matches := fmt.Sprintf(`name = @name_%d AND value = @value_%[1]d`, i)
		if i == 0 {
			table = "labels"
			conditions = []string{matches}
			continue
		}
		conditions = append(conditions, `EXISTS (SELECT 1 FROM labels WHERE seq = found.seq AND `+matches+`)`)
	}
	conditions = append(conditions, listConditions(q)...)

	order := ` ORDER BY seq DESC`
	if q.OldestFirst {
		order = ` ORDER BY seq`
	}
	page := `SELECT seq FROM ` + table + ` AS found WHERE ` + strings.Join(conditions, ` AND `) + order + ` LIMIT @limit`
	return s.selectSandboxes(ctx, s.readers, `seq IN (`+page+`)`+order, values)
}

// listConditions returns a query's conditions, other than its labels, on the row found. That row is of the table labels if the query has labels.
func listConditions(q sandbox.Query) []string {
	ofSandbox := func(condition string) string {
		return `EXISTS (SELECT 1 FROM sandboxes WHERE seq = found.seq AND ` + condition + `)`
	}
	var conditions []string
	addIf := func(wanted bool, condition string) {
		if wanted {
			conditions = append(conditions, condition)
		}
	}
	addIf(q.Project != "", `project = @project`)
	addIf(q.State != "", `state = @state`)
	addIf(q.Group != "" && len(q.Labels) == 0, `group_id = @group AND group_id != ''`)
	addIf(q.Group != "" && len(q.Labels) > 0, ofSandbox(`group_id = @group`))
	addIf(q.Node != "", `node = @node`)
	// A template also matches without its tag.
	addIf(q.Template != "", ofSandbox(`@template IN (template, image, substr(template, 1, instr(template || ':', ':') - 1))`))
	addIf(q.Live, `state IN ('running', 'paused')`)
	addIf(!q.Since.IsZero(), ofSandbox(`created_at >= @since`))

	const cursor = `(SELECT seq FROM sandboxes WHERE id = @after AND project = @project)`
	addIf(q.After != "" && q.OldestFirst, `seq > `+cursor)
	addIf(q.After != "" && !q.OldestFirst, `seq < `+cursor)
	return conditions
}

// rarestLabelsFirst returns the names of a query's labels, sorted by how many sandboxes have each.
func (s *SandboxRecords) rarestLabelsFirst(ctx context.Context, q sandbox.Query) ([]string, error) {
	names := slices.Sorted(maps.Keys(q.Labels))
	if len(names) < 2 {
		return names, nil
	}
	const query = `SELECT count(*) FROM (SELECT 1 FROM labels WHERE project = @project AND name = @name AND value = @value LIMIT 5000) AS some_of_them`
	counts := make(map[string]int)
	for _, name := range names {
		count, err := selectValue[int](ctx, s.readers, query, params{"project": q.Project, "name": name, "value": q.Labels[name]})
		if err != nil {
			return nil, err
		}
		counts[name] = count
	}
	slices.SortStableFunc(names, func(a, b string) int { return counts[a] - counts[b] })
	return names, nil
}
