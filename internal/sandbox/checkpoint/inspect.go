package checkpoint

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// InspectTimeout bounds one call of Inspect.
const InspectTimeout = 5 * time.Minute

var errInspectionTooLong = errdefs.New(errdefs.TooLarge, "the files could not be compared and copied in %v", InspectTimeout)

// Inspect runs work that reads the files of snapshots, in one of a few slots, since a tree of files can take much memory.
func (s *Store) Inspect(ctx context.Context, project string, work func(context.Context) error) error {
	ctx, done, err := s.Tasks.BeginRequest(ctx)
	if err != nil {
		return err
	}
	defer done()
	free, err := s.inspections.take(ctx, project)
	if err != nil {
		return err
	}
	defer free()
	ctx, cancel := context.WithTimeoutCause(ctx, InspectTimeout, errInspectionTooLong)
	defer cancel()
	err = work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// fairSlots bounds how much of some work is done at once. No project has the last slot while it has all the others.
type fairSlots struct {
	all tasks.Slots
	// byProject has tasks.Slots for each.
	byProject sync.Map
}

func newFairSlots(count int) *fairSlots {
	return &fairSlots{all: tasks.NewSlots(count)}
}

func (s *fairSlots) take(ctx context.Context, project string) (free func(), err error) {
	found, _ := s.byProject.LoadOrStore(project, tasks.NewSlots(max(1, cap(s.all)-1)))
	own := found.(tasks.Slots)
	if err := own.Take(ctx); err != nil {
		return nil, err
	}
	if err := s.all.Take(ctx); err != nil {
		own.Free()
		return nil, err
	}
	free = func() {
		s.all.Free()
		own.Free()
	}
	return free, nil
}
