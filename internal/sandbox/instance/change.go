package instance

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
)

// Change says what to do with a sandbox in each state. Both functions are called with its lock, and return its record afterwards.
// A nil function leaves the sandbox as it is.
type Change struct {
	Running func(context.Context, *Instance) (sandbox.Record, error)
	Paused  func(context.Context, sandbox.Record) (sandbox.Record, error)
}

// Retry is an error with which a Change gives up the lock, waits for something that may need that lock, and begins again.
type Retry struct {
	After func(context.Context) error
}

func (*Retry) Error() string { return "the change must wait without its lock" }

// Change locks a sandbox, and calls one of two functions. It returns an error for a sandbox that has ended,
// and a sandbox.OwnedElsewhere error for one that another node owns.
func (r *Registry) Change(ctx context.Context, project, idOrName string, change Change) (sandbox.Record, error) {
	ctx, done, err := r.Tasks.BeginRequest(ctx)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer done()
	id, err := r.Resolve(ctx, project, idOrName)
	if err != nil {
		return sandbox.Record{}, err
	}
	for {
		record, err := r.changeOnce(ctx, project, id, change)
		retry, isRetry := errors.AsType[*Retry](err)
		if !isRetry {
			return record, err
		}
		if err := retry.After(ctx); err != nil {
			return sandbox.Record{}, err
		}
	}
}

func (r *Registry) changeOnce(ctx context.Context, project, id string, change Change) (sandbox.Record, error) {
	leaveQueue, err := r.queues.Await(ctx, lockName(project, id))
	if err != nil {
		return sandbox.Record{}, err
	}
	defer leaveQueue()
	unlock, err := r.Lock(ctx, project, id)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer unlock()
	if in := r.Instance(project, id); in != nil {
		if change.Running == nil {
			return in.Record(), nil
		}
		return change.Running(ctx, in)
	}
	paused, err := r.ownPaused(ctx, project, id)
	if err != nil || change.Paused == nil {
		return paused, err
	}
	return change.Paused(ctx, paused)
}

// ownPaused returns the record of a sandbox that has no instance here, if this node may change it.
func (r *Registry) ownPaused(ctx context.Context, project, id string) (sandbox.Record, error) {
	record, err := r.Get(ctx, project, id)
	if err != nil {
		return sandbox.Record{}, err
	}
	record, err = r.Ownership.Claim(ctx, record)
	if err != nil {
		return sandbox.Record{}, err
	}
	if record.State != sandbox.Ended && record.Node != r.Ownership.Node() {
		return sandbox.Record{}, sandbox.OwnedElsewhere{Node: record.Node}
	}
	if record.State == sandbox.Running && record.FallsBackOnSteps() {
		return sandbox.Record{}, sandbox.ErrFallingBack
	}
	if record.State == sandbox.Running { // Its end could not be recorded.
		if err := record.End(sandbox.Lost, "its machine is gone"); err != nil {
			return sandbox.Record{}, err
		}
	}
	if record.State != sandbox.Paused {
		return sandbox.Record{}, record.NotRunningError()
	}
	return record, nil
}

// Lock takes a sandbox's lock. It is also held from a new record's insertion until
// the instance is added, since a change would otherwise take the sandbox for lost.
func (r *Registry) Lock(ctx context.Context, project, id string) (unlock func(), err error) {
	return r.locks.Await(ctx, lockName(project, id))
}

// lockName has the project, so that no other project can hold a sandbox up by naming it.
func lockName(project, id string) string {
	return project + "/" + id
}

// Edit changes only the record of a running or paused sandbox.
func (r *Registry) Edit(ctx context.Context, project, id string, edit func(*sandbox.Record)) (sandbox.Record, error) {
	store := func(_ context.Context, before sandbox.Record) (sandbox.Record, error) {
		record := before
		edit(&record)
		if record.Idle != before.Idle || record.Persistent != before.Persistent { // A power cut must not bring a deletion back.
			return record, r.Commit(&record)
		}
		return record, r.Update(&record)
	}
	return r.Change(ctx, project, id, Change{
		Running: func(ctx context.Context, in *Instance) (sandbox.Record, error) {
			record, err := store(ctx, in.Record())
			if err != nil {
				return sandbox.Record{}, err
			}
			in.SetRecord(record)
			return record, nil
		},
		Paused: store,
	})
}
