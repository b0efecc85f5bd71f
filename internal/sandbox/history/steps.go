package history

import (
	"context"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Page is a part of a sandbox's history, oldest first.
type Page struct {
	Retention sandbox.Retention
	// Dropped has the steps that would have come before the first of Steps.
	Dropped []sandbox.Drop
	Steps   []sandbox.Step
}

// Steps returns a sandbox's history from a number on.
func (r *Recorder) Steps(ctx context.Context, project, id string, from, limit int) (Page, error) {
	record, err := r.Sandbox(ctx, project, id)
	if err != nil {
		return Page{}, err
	}
	return r.page(ctx, record, from, limit)
}

// Sandbox returns a sandbox that has a history, once its last step is recorded.
func (r *Recorder) Sandbox(ctx context.Context, project, id string) (sandbox.Record, error) {
	record, err := r.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return sandbox.Record{}, err
	}
	if record.State == sandbox.Ended {
		return sandbox.Record{}, record.NotRunningError()
	}
	if !record.HasHistory() {
		return sandbox.Record{}, errdefs.New(errdefs.Conflict, "sandbox %s keeps no history; create one with history on", record.ID)
	}
	if in := r.Sandboxes.Instance(project, record.ID); in != nil {
		in.AwaitChanges()
	}
	return record, nil
}

// StoredStep returns a step that has a snapshot, or says why there is none.
func (r *Recorder) StoredStep(ctx context.Context, record sandbox.Record, number int) (sandbox.Step, error) {
	page, err := r.page(ctx, record, number, 1)
	if err != nil {
		return sandbox.Step{}, err
	}
	if len(page.Steps) == 0 || number < 0 {
		return sandbox.Step{}, errdefs.New(errdefs.NotFound, "sandbox %s has no step %d", record.ID, number)
	}
	step := page.Steps[0]
	if len(page.Dropped) > 0 {
		return sandbox.Step{}, droppedError(page.Dropped[0], record.History, step.Number)
	}
	if step.Snapshot == "" {
		return sandbox.Step{}, errdefs.New(errdefs.BadSnapshot, "step %d was not stored: %s", number, step.WhyNotStored())
	}
	return step, nil
}

// StoredSteps waits for the steps that are on their way to the disk, and returns those that have got there, newest first.
func (r *Recorder) StoredSteps(record sandbox.Record) ([]sandbox.Step, error) {
	r.AwaitStored(record)
	steps, err := r.Records.Steps(context.Background(), record.ID, 0, sandbox.MaxSteps+1)
	if err != nil {
		return nil, err
	}
	slices.Reverse(steps)
	return slices.DeleteFunc(steps, func(step sandbox.Step) bool { return step.Snapshot == "" }), nil
}

func (r *Recorder) page(ctx context.Context, record sandbox.Record, from, limit int) (Page, error) {
	steps, err := r.Records.Steps(ctx, record.ID, from, limit)
	if err != nil {
		return Page{}, err
	}
	page := Page{Retention: record.History, Steps: steps}
	if len(steps) == 0 || steps[0].Number <= from {
		return page, nil
	}
	recorded, err := r.Records.Drops(ctx, record.ID)
	if err != nil {
		return Page{}, err
	}
	page.Dropped = coverWithDrops(recorded, from, steps[0].Number)
	return page, nil
}

// coverWithDrops accounts for each number from next up to end. It cuts the recorded runs to that range, and fills
// the gaps. Those come of runs that are forgotten, and of older builds, which record none.
func coverWithDrops(recorded []sandbox.Drop, next, end int) (drops []sandbox.Drop) {
	for _, drop := range recorded {
		drop.First = max(drop.First, next)
		drop.Last = min(drop.Last, end-1)
		if drop.First > drop.Last {
			continue
		}
		if drop.First > next {
			drops = append(drops, sandbox.Drop{First: next, Last: drop.First - 1})
		}
		drops = append(drops, drop)
		next = drop.Last + 1
	}
	if next < end {
		drops = append(drops, sandbox.Drop{First: next, Last: end - 1})
	}
	return drops
}

// droppedError is for a request that names the first step of a drop.
func droppedError(drop sandbox.Drop, of sandbox.Retention, oldest int) error {
	when := ""
	if drop.Limit != "" {
		when = " by " + drop.LastAt.Format(time.RFC3339)
	}
	return errdefs.New(errdefs.NotFound, "step %d is no longer kept: it was dropped%s, since %s; the oldest is %d", drop.First, when, drop.Why(of), oldest)
}
