package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// The wait between two tries of a fall back doubles from the first of these to the second.
const (
	firstFallBackRetry = time.Second
	maxFallBackRetry   = time.Minute
)

// errFallBackFailed says that a sandbox has a step to fall back on, or may have one, and that a later try may succeed.
// Its end must not be recorded, since that would delete its steps.
var errFallBackFailed = errors.New("the sandbox cannot go back to its last step yet")

// endedRecord returns a running sandbox's record after an end. If nobody has asked for that
// end, and the sandbox has a history but no save, it falls back on its newest stored step.
func (m *Manager) endedRecord(record sandbox.Record, reason sandbox.Reason, detail string) (sandbox.Record, error) {
	if !reason.IsFinal() && record.FallsBackOnSteps() {
		if err := m.saveNewestStep(&record); err != nil {
			return record, fmt.Errorf("%w: %w", errFallBackFailed, err)
		}
	}
	err := record.End(reason, detail)
	return record, err
}

// saveNewestStep passes over damaged steps. It leaves the record as it is if there is no other.
func (m *Manager) saveNewestStep(record *sandbox.Record) error {
	steps, err := m.History.StoredSteps(*record)
	if err != nil {
		return err
	}
	for _, step := range steps {
		err := m.saveStep(record, step)
		if !errdefs.Is(err, errdefs.BadSnapshot) {
			return err
		}
		m.Log.Warn("a sandbox cannot go back to a step", "id", record.ID, "step", step.Number, "error", err)
	}
	return nil
}

// saveStep makes a step the sandbox's save. That gets a name of its own, since a save and a step are deleted at different times.
func (m *Manager) saveStep(record *sandbox.Record, step sandbox.Step) error {
	saved, err := m.Checkpoints.LoadMost(step.Snapshot)
	if err != nil {
		return err
	}
	defer saved.Close()
	target := checkpoint.Target{Project: record.Project, Name: m.IDs.NewSnapshot(), Priority: checkpoint.ForcedPause}
	if err := m.Checkpoints.PutUnrecorded(target, saved); err != nil {
		return err
	}
	if err := m.Cluster.ShareWithSteps(*record, target.Name); err != nil {
		m.Checkpoints.Delete(target.Name)
		return err
	}
	record.Snapshot = target.Name
	record.SavedAt = step.CreatedAt
	return nil
}

// fallBackLater goes on trying for a sandbox that has no machine, and whose record still says that it runs.
// If the server stops first, the next start finds the machine gone, and tries again.
func (m *Manager) fallBackLater(record sandbox.Record, reason sandbox.Reason, detail string, cause error) {
	m.Log.Error("a sandbox cannot go back to its last step, which will be tried again", "id", record.ID, "error", cause)
	ctx := m.Tasks.Context()
	m.Tasks.Go(func() {
		for wait := firstFallBackRetry; tasks.Sleep(ctx, wait) == nil; wait = min(2*wait, maxFallBackRetry) {
			if m.retryFallBack(ctx, record, reason, detail) == nil {
				return
			}
		}
	})
}

// retryFallBack does nothing if something else has happened to the sandbox since, and ends it if its deadline has come.
func (m *Manager) retryFallBack(ctx context.Context, lost sandbox.Record, reason sandbox.Reason, detail string) error {
	unlock, err := m.Sandboxes.Lock(ctx, lost.Project, lost.ID)
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := m.Records.SandboxOfAnyProject(ctx, lost.ID)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if stored.State != sandbox.Running || stored.MachineID != lost.MachineID {
		return nil
	}
	if stored.HasExpired() && !stored.IsPersistent() {
		reason = sandbox.Expired
		detail = expiredDetail
	}
	record, err := m.endedRecord(stored, reason, detail)
	if err != nil {
		return err
	}
	if err := m.Sandboxes.Write(stored, record); err != nil {
		m.Checkpoints.DeleteIfRefused(record.Snapshot, err)
		return err
	}
	m.Checkpoints.RequestCollection()
	return nil
}
