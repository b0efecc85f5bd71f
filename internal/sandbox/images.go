package sandbox

import (
	"context"
	"maps"
	"slices"
)

// Template is one of the server's own.
type Template struct {
	// Image returns the path of its root file system. The first call on a host may take minutes.
	Image func(context.Context) (string, error)
	// Preload is Python that its interpreter has run before any sandbox starts.
	Preload string
	// WarmUp is Python that each pool entry runs, to copy ahead the shared pages that most work writes to.
	WarmUp string
	// User replaces the default one.
	User string
	// Isolation, if set, is the only one that it runs in.
	Isolation string
	Startup   Startup
	Env       map[string]string
	// MemoryMiB replaces the default.
	MemoryMiB int
}

func (t Template) shape() Resources { return Resources{Isolation: t.Isolation, MemoryMiB: t.MemoryMiB} }

// imageBuild is one call of a Template's Image.
type imageBuild struct {
	done chan struct{}
	path string
	err  error
}

// imageOf waits for a template's image. The build goes on if the caller gives up.
func (m *Manager) imageOf(ctx context.Context, name string) (string, error) {
	m.mu.Lock()
	build := m.images[name]
	if build == nil {
		build = &imageBuild{done: make(chan struct{})}
		m.images[name] = build
		m.tasks.Go(func() {
			defer close(build.done)
			if build.path, build.err = m.config.Templates[name].Image(m.ctx); build.err != nil {
				m.mu.Lock()
				delete(m.images, name) // The next create tries again.
				m.mu.Unlock()
			}
		})
	}
	m.mu.Unlock()
	select {
	case <-build.done:
		return build.path, build.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// BuiltInsHere returns the server's own templates that have been used since its start.
func (m *Manager) BuiltInsHere() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.images))
}
