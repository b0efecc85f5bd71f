package imagecache

import (
	"context"
	"sync"
)

// These bound the memory that work on images takes. A merged tree can take hundreds of megabytes of the server's own.
const (
	maxAssemblies           = 2
	maxAssembliesPerProject = 2
	maxCopiesPerProject     = 2
	maxExportsPerProject    = 2
	maxLazyMapsPerProject   = 4
	maxUnpackersPerProject  = 4
)

// slots is a semaphore whose waiters take turns.
type slots chan struct{}

func (s slots) acquire(ctx context.Context) (release func(), err error) {
	select {
	case s <- struct{}{}:
		return func() { <-s }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// workLimits keeps the work of one project from holding up that of another.
type workLimits struct {
	assemblies slots

	mu        sync.Mutex
	byProject map[string]projectLimits
}

type projectLimits struct {
	assemblies, copies, exports, lazyMaps, unpackers slots
}

func newWorkLimits() *workLimits {
	return &workLimits{assemblies: make(slots, maxAssemblies), byProject: make(map[string]projectLimits)}
}

func (w *workLimits) of(project string) projectLimits {
	w.mu.Lock()
	defer w.mu.Unlock()
	limits, found := w.byProject[project]
	if !found {
		limits = projectLimits{
			assemblies: make(slots, maxAssembliesPerProject),
			copies:     make(slots, maxCopiesPerProject),
			exports:    make(slots, maxExportsPerProject),
			lazyMaps:   make(slots, maxLazyMapsPerProject),
			unpackers:  make(slots, maxUnpackersPerProject),
		}
		w.byProject[project] = limits
	}
	return limits
}

// acquireAssembly takes one of the project's slots first, so that a project has only a few places in the server's queue.
func (w *workLimits) acquireAssembly(ctx context.Context, project string) (release func(), err error) {
	releaseOwn, err := w.of(project).assemblies.acquire(ctx)
	if err != nil {
		return nil, err
	}
	releaseShared, err := w.assemblies.acquire(ctx)
	if err != nil {
		releaseOwn()
		return nil, err
	}
	return func() {
		releaseShared()
		releaseOwn()
	}, nil
}
