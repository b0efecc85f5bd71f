package admission

import (
	"maps"
	"slices"
	"sync"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// demand is what waits for a node with room. An autoscaler reads it.
type demand struct {
	mu    sync.Mutex
	total quota.Use
	// byProject counts the requests.
	byProject map[string]int
}

func (d *demand) add(project string, resources sandbox.Resources) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.total.Sandboxes >= maxQueued {
		return errQueueFull
	}
	if d.byProject == nil {
		d.byProject = make(map[string]int)
	}
	d.byProject[project]++
	d.total = d.total.Plus(resources.QuotaUse())
	return nil
}

func (d *demand) remove(project string, resources sandbox.Resources) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total = d.total.Minus(resources.QuotaUse())
	d.byProject[project]--
	if d.byProject[project] == 0 {
		delete(d.byProject, project)
	}
}

func (d *demand) projects() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.byProject))
}

func (d *demand) sum() quota.Use {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.total
}
