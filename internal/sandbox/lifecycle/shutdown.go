package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

// parallelPauses bounds the pauses that PauseAll writes at once.
const parallelPauses = 4

// PauseAll is for a host whose processes are about to end. From now on the host takes no more sandboxes.
// Each sandbox that is picked is paused as for a migration, so it keeps its deadline, and runs on by itself where there is room.
func (m *Manager) PauseAll(ctx context.Context, pick func(sandbox.Record) bool, why string) error {
	m.Tasks.MarkHostStopping()
	var failures []error
	tried := make(map[string]bool)
	for { // Creates that were under way may add sandboxes.
		left := slices.DeleteFunc(m.Sandboxes.Running(), func(record sandbox.Record) bool {
			return tried[record.ID] || !pick(record) || record.IsBuildStep()
		})
		if len(left) == 0 {
			return errors.Join(failures...)
		}
		results := make([]error, len(left))
		var pausing errgroup.Group
		pausing.SetLimit(parallelPauses)
		for i, record := range left {
			tried[record.ID] = true
			pausing.Go(func() error {
				results[i] = m.pauseForShutdown(ctx, record, why)
				return nil
			})
		}
		_ = pausing.Wait() // The errors are in results.
		failures = append(failures, results...)
	}
}

func (m *Manager) pauseForShutdown(ctx context.Context, record sandbox.Record, why string) error {
	options := sandbox.PauseOptions{Cause: sandbox.Moved, Notice: why}
	if record.GPUs > 0 { // Its programs will be gone, so it waits to be asked for.
		options = sandbox.PauseOptions{Cause: sandbox.Requested, Notice: why, FilesOnly: true}
	}
	_, err := m.Sandboxes.Change(ctx, record.Project, record.ID, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			return m.PauseLocked(in, options)
		},
	})
	_, hasMoved := sandbox.OwnerIn(err)
	if err == nil || hasMoved || sandbox.IsGone(err) {
		return nil
	}
	return fmt.Errorf("%s: %w", record.ID, err)
}
