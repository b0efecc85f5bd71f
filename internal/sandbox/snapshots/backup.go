package snapshots

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/tasks"
)

// CopyRunning stores each running sandbox for a backup, and the sandboxes run on.
// No stored record names the new snapshots, and release removes them.
func (s *Service) CopyRunning(ctx context.Context) (_ []sandbox.BackupCopy, release func(), err error) {
	var copies []sandbox.BackupCopy
	release = func() {
		for _, copied := range copies {
			s.Checkpoints.Delete(copied.Snapshot)
		}
	}
	for _, in := range s.Sandboxes.Instances() {
		record := in.Record()
		if record.IsBuildStep() {
			continue
		}
		copied, err := s.copyOne(ctx, record)
		if err == nil {
			copies = append(copies, copied)
			continue
		}
		if !sandbox.IsGone(err) && !endsSoon(in) {
			release()
			return nil, nil, fmt.Errorf("save sandbox %s: %w", record.ID, sandbox.ExplainFullDisk(err))
		}
	}
	return copies, release, nil
}

func (s *Service) copyOne(ctx context.Context, of sandbox.Record) (sandbox.BackupCopy, error) {
	captured, err := s.Capture(ctx, of.Project, of.ID, sandbox.WithMemory)
	if err != nil {
		return sandbox.BackupCopy{}, err
	}
	defer captured.Saved.Close()
	s.History.AwaitStored(captured.Record)
	copied := sandbox.BackupCopy{Record: captured.Record, Replaces: captured.Record.Snapshot}
	copied.Snapshot = s.IDs.NewSnapshot()
	return copied, s.Checkpoints.PutTemporary(copied.Snapshot, captured.Saved, sandbox.WithMemory)
}

// endsSoon waits a moment, since an end is noticed after the call that it has broken.
func endsSoon(in *instance.Instance) bool {
	return tasks.Sleep(in.Lifetime(), time.Second) != nil
}
