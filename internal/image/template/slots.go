package template

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"
)

// maxRunningBuilds is how many builds and commits of one project run at a time. Each holds its graph in the server's memory.
const maxRunningBuilds = 16

// buildSlots has each project's builds take turns. Its zero value is ready to use.
type buildSlots struct {
	// byProject has a *semaphore.Weighted for each project.
	byProject sync.Map
}

// acquire says so in the build's log if it has to wait.
func (s *buildSlots) acquire(ctx context.Context, project string, report func(Event)) (release func(), err error) {
	stored, _ := s.byProject.LoadOrStore(project, semaphore.NewWeighted(maxRunningBuilds))
	slots := stored.(*semaphore.Weighted)
	release = func() { slots.Release(1) }
	if slots.TryAcquire(1) {
		return release, nil
	}
	report(Event{Step: fmt.Sprintf("waiting, since the project has %d builds running", maxRunningBuilds)})
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	return release, nil
}
