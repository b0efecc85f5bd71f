package branch

import (
	"cmp"
	"context"
	"fmt"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/history"
	"ramet/internal/sys/errdefs"
)

// Rewind takes a sandbox back, or forward, to one of its steps. It removes no step.
func (s *Service) Rewind(ctx context.Context, project, id string, number int) (sandbox.Record, error) {
	target, err := s.Snapshots.LoadStep(ctx, project, id, number, sandbox.WithMemory)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer target.Saved.Close()
	return s.Lifecycle.Replace(ctx, project, target.Record.ID, target.Saved, sandbox.Rewound, func(record *sandbox.Record) error {
		record.ForgetMergesAfter(target.Step.CreatedAt)
		if err := s.Lifecycle.WriteRunning(record); err != nil {
			return err
		}
		step := sandbox.Step{
			Kind:      sandbox.RewindStep,
			Command:   fmt.Sprint("to step ", number),
			Snapshot:  target.Step.Snapshot,
			DiskStamp: target.Saved.DiskStamp(),
		}
		s.History.Append(*record, history.Entry{Step: step, Pending: s.Checkpoints.Pending(step.Snapshot)})
		return nil
	})
}

// RollBack replaces a sandbox's whole state with a named snapshot's. The sandbox keeps its id, and runs afterwards.
func (s *Service) RollBack(ctx context.Context, project, id, snapshotID string) (sandbox.Record, error) {
	target, err := s.Snapshots.Get(ctx, project, snapshotID)
	if err != nil {
		return sandbox.Record{}, err
	}
	current, err := s.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return sandbox.Record{}, err
	}
	if sandbox.Fingerprint(current.Defaults) != sandbox.Fingerprint(target.Defaults) {
		return sandbox.Record{}, errdefs.New(errdefs.Conflict, "the snapshot is of a sandbox of another image or template")
	}
	saved, err := s.Checkpoints.Load(target.ID, sandbox.WithMemory)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer saved.Close()
	if err := s.Cluster.PullFromOlderNode(ctx, project, current.ID); err != nil {
		return sandbox.Record{}, err
	}

	record, err := s.Lifecycle.Replace(ctx, project, current.ID, saved, sandbox.RolledBack, func(record *sandbox.Record) error {
		record.ForgetMergesAfter(target.CreatedAt)
		if target.SandboxID != record.ID { // Its own past stays under the rules that it has been given since.
			record.Network = record.Network.NarrowedBy(target.Egress)
		}
		// The snapshot also becomes the sandbox's last save, so that a reboot does not undo the rollback.
		record.SavedAt = sandbox.Now()
		return s.Lifecycle.CommitWithSave(record, saved, sandbox.WithMemory)
	})
	if err != nil {
		return sandbox.Record{}, err
	}
	if in := s.Sandboxes.Instance(project, record.ID); in != nil {
		s.History.RecordSoon(in, sandbox.Step{Kind: sandbox.RewindStep, Command: "to snapshot " + cmp.Or(target.Name, target.ID)})
	}
	return record, nil
}
