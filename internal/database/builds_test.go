package database

import (
	"fmt"
	"testing"
	"time"

	"ramet/internal/image/template"
)

func trimmingSparesBuildsInProgress(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	for i, b := range []template.Build{
		{Project: "other", State: template.Failed}, {Project: "p", State: template.Building}, {Project: "p", Name: "oldest", State: template.Failed},
		{Project: "p", State: template.Failed}, {Project: "p", State: template.Succeeded}, {Project: "p", State: template.Succeeded},
	} {
		b.ID, b.StartedAt, b.EndedAt = fmt.Sprint(i), time.Unix(int64(i+1), 0), time.Unix(int64(i+1), 0)
		if err := s.Templates.PutBuild(ctx, b, template.Log{}); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Templates.TrimBuilds(ctx, "p", 1, 3); err != nil {
		t.Fatal(err)
	}
	if left, err := selectValues[string](ctx, s.readers, `SELECT id FROM build_logs ORDER BY id`, nil); err != nil || fmt.Sprint(left) != "[0 1 3 5]" {
		t.Fatal(left, err)
	}
	check(t, s.Templates.PutBuild(ctx, template.Build{ID: "1", State: template.Building}, template.Log{Text: "half"}))
	check(t, s.Templates.FailBuilds(ctx, time.Now(), "stopped"))
	build, log, err := s.Templates.BuildLog(ctx, "p", "1")
	same(t, []any{build.State, log.Text}, err, []any{template.Failed, "half\nstopped"})
}
