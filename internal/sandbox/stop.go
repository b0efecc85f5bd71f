package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"ramet/internal/sys/errdefs"
)

// PauseAll is for a host whose processes are about to end. It takes no more sandboxes. Each that it picks is paused as for a move,
// so it keeps its deadline, and runs on by itself where there is room.
func (m *Manager) PauseAll(ctx context.Context, pick func(Record) bool, why string) (failures error) {
	m.stopping.Store(true)
	var mu sync.Mutex
	tried := make(map[string]bool)
	for again := true; again; { // Creates that were under way may add some.
		var pausing errgroup.Group
		pausing.SetLimit(4)
		again = false
		for _, record := range m.Running() {
			if tried[record.ID] || !pick(record) || record.Template == BuildLabel {
				continue
			}
			tried[record.ID], again = true, true
			pausing.Go(func() error {
				cause := map[bool]Reason{false: Moved, true: Requested}[record.GPUs > 0] // Its programs are gone, so it waits to be asked for.
				err := m.change(ctx, record.Project, record.ID, func(in *instance) error { return m.pauseLocked(in, record.GPUs > 0, cause, why) }, func(Record) error { return nil })
				if _, moved := ownerIn(err); err != nil && !moved && !errdefs.Is(err, errdefs.NotFound) && !errdefs.Is(err, errdefs.SandboxEnded) {
					mu.Lock()
					defer mu.Unlock()
					failures = errors.Join(failures, fmt.Errorf("%s: %w", record.ID, err))
				}
				return nil
			})
		}
		_ = pausing.Wait()
	}
	return failures
}

// resumeStopped runs the sandboxes on that PauseAll has left on one machine.
func (m *Manager) resumeStopped() {
	paused, err := m.config.Store.Sandboxes(m.ctx, Query{State: Paused})
	for i := 0; i < len(paused) && m.ctx.Err() == nil; i++ {
		if paused[i].Cause == Moved {
			_, failure := m.arrive(m.ctx, paused[i].Project, paused[i].ID)
			err = errors.Join(err, failure)
		}
	}
	if err != nil && m.ctx.Err() == nil {
		m.config.Log.Warn("sandboxes that the last stop has paused stay so", "error", err)
	}
}
