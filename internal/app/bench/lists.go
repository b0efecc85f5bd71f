package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"ramet/internal/database"
	"ramet/internal/sandbox"
)

// lists measures the server's store by itself, since making that many sandboxes would take an hour.
func (r *run) lists() {
	count := r.scaled(1000) * 100
	name := fmt.Sprintf("list 100 of %d records by label, without HTTP", count)
	dir, err := os.MkdirTemp("", "ramet-bench-")
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is temporary.
	records, err := database.Open(r.ctx, filepath.Join(dir, "db"))
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer records.Close() //nolint:errcheck // It is thrown away.
	// The hundred that are wanted are spread evenly among the others.
	for first := 0; first < count && err == nil; first += 100 {
		batch := make([]sandbox.Record, 100)
		for i := range batch {
			labels := map[string]string{"run": fmt.Sprint((first + i) % (count / 100)), "team": "all"}
			batch[i] = sandbox.Record{ID: fmt.Sprint(first + i), Project: "p", State: sandbox.Paused, CreatedAt: time.Now(), Labels: labels}
		}
		err = records.Sandboxes.InsertSandboxes(r.ctx, batch...)
	}
	for _, labels := range []map[string]string{{"run": "0"}, {"team": "all"}, {"run": "0", "team": "all"}} {
		series := r.series(milliseconds, "%s: %v", name, labels)
		for range r.scaled(20) {
			_ = series.time(func() error {
				found, listErr := records.Sandboxes.Sandboxes(r.ctx, sandbox.Query{Project: "p", State: sandbox.Paused, Labels: labels, Limit: 100})
				if len(found) != 100 {
					return errors.Join(err, listErr, fmt.Errorf("it found %d", len(found)))
				}
				return err
			})
		}
	}
}
