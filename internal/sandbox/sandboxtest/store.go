package sandboxtest

import (
	"context"
	"time"

	"ramet/internal/sandbox"
)

// faultyStore puts [Faults] in front of each method of a real store.
type faultyStore struct {
	store  sandbox.Store
	faults *Faults
}

func (s faultyStore) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	if err := s.faults.enter("Store.InsertSandboxes"); err != nil {
		return err
	}
	return s.store.InsertSandboxes(ctx, records...)
}

func (s faultyStore) UpdateSandbox(ctx context.Context, record *sandbox.Record) error {
	if err := s.faults.enter("Store.UpdateSandbox"); err != nil {
		return err
	}
	return s.store.UpdateSandbox(ctx, record)
}

func (s faultyStore) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	if err := s.faults.enter("Store.CommitSandboxes"); err != nil {
		return err
	}
	return s.store.CommitSandboxes(ctx, records...)
}

func (s faultyStore) Sandbox(ctx context.Context, project, id string) (sandbox.Record, error) {
	if err := s.faults.enter("Store.Sandbox"); err != nil {
		return sandbox.Record{}, err
	}
	return s.store.Sandbox(ctx, project, id)
}

func (s faultyStore) SandboxByKey(ctx context.Context, project, idempotencyKey string) (sandbox.Record, error) {
	if err := s.faults.enter("Store.SandboxByKey"); err != nil {
		return sandbox.Record{}, err
	}
	return s.store.SandboxByKey(ctx, project, idempotencyKey)
}

func (s faultyStore) ClaimAttempt(ctx context.Context, id, attempt string) (bool, error) {
	if err := s.faults.enter("Store.ClaimAttempt"); err != nil {
		return false, err
	}
	return s.store.ClaimAttempt(ctx, id, attempt)
}

func (s faultyStore) WithdrawAttempt(ctx context.Context, id, attempt string) (bool, error) {
	if err := s.faults.enter("Store.WithdrawAttempt"); err != nil {
		return false, err
	}
	return s.store.WithdrawAttempt(ctx, id, attempt)
}

func (s faultyStore) SandboxOfAnyProject(ctx context.Context, id string) (sandbox.Record, error) {
	if err := s.faults.enter("Store.SandboxOfAnyProject"); err != nil {
		return sandbox.Record{}, err
	}
	return s.store.SandboxOfAnyProject(ctx, id)
}

func (s faultyStore) Sandboxes(ctx context.Context, query sandbox.Query) ([]sandbox.Record, error) {
	if err := s.faults.enter("Store.Sandboxes"); err != nil {
		return nil, err
	}
	return s.store.Sandboxes(ctx, query)
}

func (s faultyStore) SandboxesToPurge(ctx context.Context, now time.Time) ([]sandbox.Record, error) {
	if err := s.faults.enter("Store.SandboxesToPurge"); err != nil {
		return nil, err
	}
	return s.store.SandboxesToPurge(ctx, now)
}

func (s faultyStore) InsertSnapshot(ctx context.Context, record sandbox.SnapshotRecord) error {
	if err := s.faults.enter("Store.InsertSnapshot"); err != nil {
		return err
	}
	return s.store.InsertSnapshot(ctx, record)
}

func (s faultyStore) DeleteSnapshot(ctx context.Context, id string) error {
	if err := s.faults.enter("Store.DeleteSnapshot"); err != nil {
		return err
	}
	return s.store.DeleteSnapshot(ctx, id)
}

func (s faultyStore) Snapshot(ctx context.Context, project, id string) (sandbox.SnapshotRecord, error) {
	if err := s.faults.enter("Store.Snapshot"); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	return s.store.Snapshot(ctx, project, id)
}

func (s faultyStore) Snapshots(ctx context.Context, query sandbox.Query) ([]sandbox.SnapshotRecord, error) {
	if err := s.faults.enter("Store.Snapshots"); err != nil {
		return nil, err
	}
	return s.store.Snapshots(ctx, query)
}

func (s faultyStore) SnapshotsInUse(ctx context.Context, project string) ([]string, error) {
	if err := s.faults.enter("Store.SnapshotsInUse"); err != nil {
		return nil, err
	}
	return s.store.SnapshotsInUse(ctx, project)
}

func (s faultyStore) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	if err := s.faults.enter("Store.AppendStep"); err != nil {
		return err
	}
	return s.store.AppendStep(ctx, step, most)
}

func (s faultyStore) SettleStep(ctx context.Context, step sandbox.Step) error {
	if err := s.faults.enter("Store.SettleStep"); err != nil {
		return err
	}
	return s.store.SettleStep(ctx, step)
}

func (s faultyStore) AbandonUnsettledSteps(ctx context.Context) error {
	if err := s.faults.enter("Store.AbandonUnsettledSteps"); err != nil {
		return err
	}
	return s.store.AbandonUnsettledSteps(ctx)
}

func (s faultyStore) DropSteps(ctx context.Context, sandboxID string, upTo int, by sandbox.HistoryLimit) error {
	if err := s.faults.enter("Store.DropSteps"); err != nil {
		return err
	}
	return s.store.DropSteps(ctx, sandboxID, upTo, by)
}

func (s faultyStore) Drops(ctx context.Context, sandboxID string) ([]sandbox.Drop, error) {
	if err := s.faults.enter("Store.Drops"); err != nil {
		return nil, err
	}
	return s.store.Drops(ctx, sandboxID)
}

func (s faultyStore) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	if err := s.faults.enter("Store.Steps"); err != nil {
		return nil, err
	}
	return s.store.Steps(ctx, sandboxID, from, limit)
}

func (s faultyStore) LastStep(ctx context.Context, sandboxID string) (sandbox.Step, error) {
	if err := s.faults.enter("Store.LastStep"); err != nil {
		return sandbox.Step{}, err
	}
	return s.store.LastStep(ctx, sandboxID)
}

func (s faultyStore) PutGroup(ctx context.Context, group sandbox.Group) error {
	if err := s.faults.enter("Store.PutGroup"); err != nil {
		return err
	}
	return s.store.PutGroup(ctx, group)
}

func (s faultyStore) DeleteGroup(ctx context.Context, id string) error {
	if err := s.faults.enter("Store.DeleteGroup"); err != nil {
		return err
	}
	return s.store.DeleteGroup(ctx, id)
}

func (s faultyStore) Groups(ctx context.Context, id string) ([]sandbox.Group, error) {
	if err := s.faults.enter("Store.Groups"); err != nil {
		return nil, err
	}
	return s.store.Groups(ctx, id)
}
