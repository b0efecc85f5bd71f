package history

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// A rewind, a rollback and a promotion replace a sandbox's state. With a history, that state is first kept as a step.

// PreserveRunning calls replace once all that a running sandbox holds is in a step on the disk. It needs the sandbox's lock.
// If that has taken a new step, the sandbox stays stopped from then on, unless replace fails.
func (r *Recorder) PreserveRunning(in *instance.Instance, replace func() error) error {
	if !in.HasHistory() {
		return replace()
	}
	changed, err := r.hasChangedSinceLastStep(in)
	if err != nil {
		return err
	}
	unquiesce, err := in.Quiesce()
	if err != nil { // Its state is lost already, and this is the way back.
		r.appendFailed(in.Record(), sandbox.Step{Kind: sandbox.ChangesStep}, err)
		return replace()
	}
	defer unquiesce()
	if !changed && !r.trackerOf(in).hasPaths() {
		return replace()
	}
	err = r.stopAtStep(in)
	if err == nil {
		err = replace()
	}
	if err != nil {
		r.Machines.Continue(in.Machine())
	}
	return err
}

func (r *Recorder) hasChangedSinceLastStep(in *instance.Instance) (bool, error) {
	step, err := r.lastSettledStep(in.ID())
	if err != nil {
		return false, err
	}
	if step.Snapshot == "" {
		return true, nil
	}
	last := savePoint{snapshot: step.Snapshot, diskStamp: step.DiskStamp, at: r.lastSavePoint(in).at}
	return r.wasActive(in, last) || r.filesChanged(in, last), nil
}

// stopAtStep must follow Quiesce. It leaves the machine stopped.
func (r *Recorder) stopAtStep(in *instance.Instance) error {
	record := in.Record()
	changes := r.trackerOf(in)
	step := sandbox.Step{Kind: sandbox.ChangesStep, Command: changes.take()}
	changes.last = nil
	saved, err := in.StopAndSave()
	if err != nil {
		r.Log.Warn("a step could not be saved", "id", record.ID, "error", err)
		r.appendFailed(record, step, err) // So the next try knows that there is something to keep.
		return notKeptError(step.FailedWith(err))
	}
	return r.storeStep(record, step, saved)
}

// PreservePaused returns once all that a paused sandbox holds is in a step on the disk. It needs the sandbox's lock.
func (r *Recorder) PreservePaused(paused sandbox.Record) error {
	if !paused.HasHistory() {
		return nil
	}
	last, err := r.lastSettledStep(paused.ID)
	if err != nil {
		return err
	}
	isFromEarlierTry := last.Kind == sandbox.ChangesStep && last.Snapshot != "" && last.CreatedAt.After(paused.PausedAt)
	if isFromEarlierTry {
		return nil
	}
	step := sandbox.Step{Kind: sandbox.ChangesStep, Command: "up to the pause"}
	saved, err := r.Checkpoints.LoadMost(paused.Snapshot)
	if errdefs.Is(err, errdefs.BadSnapshot) { // Its state is lost already, and this is the way back.
		r.appendFailed(paused, step, err)
		return nil
	}
	if err != nil {
		return err
	}
	return r.storeStep(paused, step, saved)
}

func (r *Recorder) appendFailed(record sandbox.Record, step sandbox.Step, cause error) {
	r.Append(record, Entry{Step: step.FailedWith(cause), dropsNone: true})
}

// storeStep takes over a snapshot, and returns once that is a step on the disk.
func (r *Recorder) storeStep(record sandbox.Record, step sandbox.Step, saved sandbox.Snapshot) error {
	entry := r.withSnapshot(record, Entry{Step: step, dropsNone: true}, saved)
	if !r.Append(record, entry) {
		return errdefs.New(errdefs.Unavailable, "nothing was replaced, since the sandbox's present state could not be recorded as a step; try again")
	}
	stored, err := r.lastSettledStep(record.ID)
	if err != nil {
		return err
	}
	if stored.Snapshot == "" {
		return notKeptError(stored)
	}
	return nil
}

// lastSettledStep returns the zero step if there is none.
func (r *Recorder) lastSettledStep(id string) (sandbox.Step, error) {
	r.awaitSteps(id)
	return r.Records.LastStep(context.Background(), id)
}

func notKeptError(step sandbox.Step) error {
	const format = "nothing was replaced, since the sandbox's present state could not be kept as a step and would be lost: %s. " +
		"%s; or go on in another sandbox, such as a fork of the step that you want"
	if step.Failure == sandbox.StepFoundNoSpace {
		return errdefs.New(errdefs.NoSpace, format, step.WhyNotStored(), "Delete large files in it, or snapshots")
	}
	return errdefs.New(errdefs.Unavailable, format, step.WhyNotStored(), "Try again")
}
