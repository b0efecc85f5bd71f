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

// fallBacks takes sandboxes that have lost their machines back to their last steps.
type fallBacks struct {
	*Config
}

// needsFallBack reports whether nobody has asked for an end, and the sandbox has a history but no save.
func needsFallBack(record sandbox.Record, reason sandbox.Reason) bool {
	return !reason.IsFinal() && record.FallsBackOnSteps()
}

// endedRecord returns a running sandbox's record after an end, which may take it back to its newest stored step.
func (f fallBacks) endedRecord(record sandbox.Record, reason sandbox.Reason, detail string) (sandbox.Record, error) {
	if needsFallBack(record, reason) {
		if err := f.saveNewestStep(&record); err != nil {
			return record, fmt.Errorf("%w: %w", errFallBackFailed, err)
		}
	}
	err := record.End(reason, detail)
	return record, err
}

// saveNewestStep passes over damaged steps. It leaves the record as it is if there is no other.
func (f fallBacks) saveNewestStep(record *sandbox.Record) error {
	steps, err := f.History.StoredSteps(*record)
	if err != nil {
		return err
	}
	for _, step := range steps {
		err := f.saveStep(record, step)
		if !errdefs.Is(err, errdefs.BadSnapshot) {
			return err
		}
		f.Log.Warn("a sandbox cannot go back to a step", "id", record.ID, "step", step.Number, "error", err)
	}
	return nil
}

// saveStep makes a step the sandbox's save. That gets a name of its own, since a save and a step are deleted at different times.
func (f fallBacks) saveStep(record *sandbox.Record, step sandbox.Step) error {
	saved, err := f.Checkpoints.LoadMost(step.Snapshot)
	if err != nil {
		return err
	}
	defer saved.Close()
	target := checkpoint.Target{Project: record.Project, Name: f.IDs.NewSnapshot(), Priority: checkpoint.ForcedPause}
	if err := f.Checkpoints.PutUnrecorded(target, saved); err != nil {
		return err
	}
	if err := f.Cluster.ShareWithSteps(*record, target.Name); err != nil {
		f.Checkpoints.Delete(target.Name)
		return err
	}
	record.Snapshot = target.Name
	record.SavedAt = step.CreatedAt
	return nil
}

// retryLater goes on trying for a sandbox that has no machine, and whose record still says that it runs.
// If the server stops first, the next start finds the machine gone, and tries again.
func (f fallBacks) retryLater(record sandbox.Record, reason sandbox.Reason, detail string, cause error) {
	f.Log.Error("a sandbox cannot go back to its last step, which will be tried again", "id", record.ID, "error", cause)
	ctx := f.Tasks.Context()
	f.Tasks.Go(func() {
		for wait := firstFallBackRetry; tasks.Sleep(ctx, wait) == nil; wait = min(2*wait, maxFallBackRetry) {
			if f.retry(ctx, record, reason, detail) == nil {
				return
			}
		}
	})
}

// retry does nothing if something else has happened to the sandbox since, and ends it if its deadline has come.
func (f fallBacks) retry(ctx context.Context, lost sandbox.Record, reason sandbox.Reason, detail string) error {
	unlock, err := f.Sandboxes.Lock(ctx, lost.Project, lost.ID)
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := f.Records.SandboxOfAnyProject(ctx, lost.ID)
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
	record, err := f.endedRecord(stored, reason, detail)
	if err != nil {
		return err
	}
	if err := f.Sandboxes.Write(stored, record); err != nil {
		f.Checkpoints.DeleteIfRefused(record.Snapshot, err)
		return err
	}
	f.Checkpoints.RequestCollection()
	return nil
}
