package store

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
)

// CopyTo writes the database of one moment to a new file, in which the running sandboxes are paused.
// It returns the snapshots that the copy names.
func (s *Store) CopyTo(ctx context.Context, file string, running []sandbox.RunningCopy) (snapshots []string, err error) {
	if _, err := s.readers.exec(ctx, `VACUUM INTO ?`, file); err != nil {
		return nil, err
	}
	copied, err := Open(ctx, file)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, copied.Close()) }()
	for _, kept := range running {
		// One that has been paused or has ended meanwhile is newer as it is.
		record, err := copied.SandboxOfAnyProject(ctx, kept.ID)
		if err == nil && record.State == sandbox.Running && record.Snapshot == kept.Replaces {
			err = copied.UpdateSandbox(ctx, &kept.Record)
		}
		if err != nil {
			return nil, err
		}
	}
	return copied.SnapshotsInUse(ctx, "")
}
