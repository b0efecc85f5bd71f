package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"ramet/internal/database"
	"ramet/internal/sandbox"
)

// measureLists measures the server's store by itself, since making that many sandboxes would take an hour.
func measureLists(r *run) {
	count := r.scaled(1000) * 100
	name := fmt.Sprintf("list 100 of %d records by label, without HTTP", count)
	dir, err := os.MkdirTemp("", "ramet-bench-")
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is only a temporary directory.
	db, err := database.Open(r.ctx, filepath.Join(dir, "db"))
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer db.Close() //nolint:errcheck // The database is thrown away.
	if err := insertLabelled(r, db, count); err != nil {
		r.fail(name, err)
		return
	}
	for _, labels := range []map[string]string{{"run": "0"}, {"team": "all"}, {"run": "0", "team": "all"}} {
		series := r.series(milliseconds, "%s: %v", name, labels)
		query := sandbox.Query{Project: "p", State: sandbox.Paused, Labels: labels, Limit: 100}
		for range r.scaled(20) {
			series.sample(func() error {
				found, err := db.Sandboxes.Sandboxes(r.ctx, query)
				if err == nil && len(found) != 100 {
					return fmt.Errorf("it found %d", len(found))
				}
				return err
			})
		}
	}
}

// insertLabelled gives all records one team, and each run to a hundred records that are spread evenly among the others.
func insertLabelled(r *run, db *database.DB, count int) error {
	for first := 0; first < count; first += 100 {
		batch := make([]sandbox.Record, 100)
		for i := range batch {
			labels := map[string]string{"run": fmt.Sprint((first + i) % (count / 100)), "team": "all"}
			batch[i] = sandbox.Record{ID: fmt.Sprint(first + i), Project: "p", State: sandbox.Paused, CreatedAt: time.Now(), Labels: labels}
		}
		if err := db.Sandboxes.InsertSandboxes(r.ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}
