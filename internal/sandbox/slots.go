package sandbox

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// fairSlots bounds how much of some work is done at once. No project has the last slot while it has all others.
type fairSlots struct {
	count int64
	all   *semaphore.Weighted
	// byProject has a *semaphore.Weighted for each.
	byProject sync.Map
}

func newFairSlots(count int) *fairSlots {
	return &fairSlots{count: int64(count), all: semaphore.NewWeighted(int64(count))}
}

func (s *fairSlots) take(ctx context.Context, project string) (free func(), err error) {
	found, _ := s.byProject.LoadOrStore(project, semaphore.NewWeighted(max(1, s.count-1)))
	own := found.(*semaphore.Weighted)
	if own.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	if s.all.Acquire(ctx, 1) != nil {
		own.Release(1)
		return nil, context.Cause(ctx)
	}
	return func() {
		s.all.Release(1)
		own.Release(1)
	}, nil
}
