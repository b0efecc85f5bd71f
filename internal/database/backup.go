package database

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
)

// CopyTo writes the database of one moment to a new file, in which the running sandboxes are paused.
// It returns the snapshots that the copy names.
func (s *DB) CopyTo(ctx context.Context, file string, running []sandbox.RunningCopy) (snapshots []string, err error) {
	if _, err := s.readers.exec(ctx, `VACUUM INTO ?`, file); err != nil {
		return nil, err
	}
	copied, err := Open(ctx, file)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, copied.Close()) }()
	byMachine, byID := make(map[string]sandbox.RunningCopy), make(map[string]sandbox.RunningCopy)
	for _, kept := range running {
		byMachine[kept.MachineID], byID[kept.ID] = kept, kept
	}
	records, err := copied.Sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running})
	for i := 0; err == nil && i < len(records); i++ {
		err = copied.Sandboxes.UpdateSandbox(ctx, new(sandbox.AsRestored(records[i], byMachine, byID)))
	}
	if err != nil {
		return nil, err
	}
	return copied.Sandboxes.SnapshotsInUse(ctx, "")
}
