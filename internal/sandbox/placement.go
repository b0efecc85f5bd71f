package sandbox

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

// place gives try the candidates for a need, until one does not decline. While all do, it waits for room.
func (m *Manager) place(ctx context.Context, need Need, try func(node string) error) error {
	deadline, waiting := time.Now().Add(m.config.Limits.queueTimeout(ctx)), false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		nodes, err := m.config.Fleet.Candidates(ctx, need)
		if err != nil && (!m.config.Limits.AwaitNodes || !errdefs.Is(err, errdefs.Invalid)) {
			return err
		}
		var refusals []error
		for _, node := range nodes {
			if err = try(node); !isDeclined(err) {
				return err
			} else if errdefs.Is(err, errdefs.Invalid) {
				refusals = append(refusals, errdefs.From(err))
			}
		}
		if len(nodes) > 0 && len(refusals) == len(nodes) {
			return refusals[0]
		} else if time.Now().After(deadline) {
			return errdefs.New(errdefs.Unavailable, "no node had room for %v: %v", m.config.Limits.queueTimeout(ctx), cmp.Or[any](err, "all that could run it are full, draining or down"))
		} else if !waiting {
			waiting = true
			if err := m.unplaced.add(need); err != nil {
				return err
			}
			defer m.unplaced.remove(need)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// demand is what waits for a node with room.
type demand struct {
	mu    sync.Mutex
	total quota.Use
	// byProject counts the requests.
	byProject map[string]int
}

func (d *demand) add(need Need) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.total.Sandboxes >= maxQueued {
		return errdefs.New(errdefs.Unavailable, "%d creates are waiting for room already", maxQueued)
	}
	if d.byProject == nil {
		d.byProject = make(map[string]int)
	}
	d.byProject[need.Project]++
	d.total = d.total.Plus(need.use(), 1)
	return nil
}

func (d *demand) remove(need Need) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total = d.total.Plus(need.use(), -1)
	d.byProject[need.Project]--
	if d.byProject[need.Project] == 0 {
		delete(d.byProject, need.Project)
	}
}

func (d *demand) projects() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.byProject))
}

func (d *demand) get() quota.Use {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.total
}

// createAnywhere leaves all checks to the node that it chooses.
func (m *Manager) createAnywhere(ctx context.Context, project string, request CreateRequest) (record Record, err error) {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return Record{}, err
	}
	defer done()
	if earlier, found, err := m.earlierCreate(ctx, project, request); found || err != nil { // It needs no room.
		return earlier, err
	}
	need, err := m.needOf(ctx, project, request)
	if err != nil {
		return Record{}, err
	}
	err = m.place(ctx, need, func(node string) (err error) {
		record, _, err = m.ask(ctx, node, Errand{Project: project, Create: new(request), Access: request.Access, Attempt: attemptOf(ctx).ID})
		return err
	})
	if errdefs.Is(err, errdefs.Conflict) { // A repetition may have gone to another node, and won.
		if earlier, found, _ := m.earlierCreate(ctx, project, request); found {
			return earlier, nil
		}
	}
	return record, err
}

// needOf neither pulls nor builds anything.
func (m *Manager) needOf(ctx context.Context, project string, request CreateRequest) (Need, error) {
	_, err := m.takeOrigin(ctx, project, &request)
	need := Need{Project: project, Holds: cmp.Or(request.Snapshot, request.Template, BaseTemplate), Link: request.Network.Link, Volumes: len(request.Mounts) > 0}
	b := TemplateSpec{Resources: m.config.Templates[need.Holds].shape()}
	if request.Snapshot != "" {
		need.Snapshots = []string{request.Snapshot}
	}
	if request.Snapshot != "" && !request.FilesOnly {
		need.Memory = request.Snapshot
	} else if request.Snapshot == "" && (request.Image != "" || !m.IsBuiltIn(need.Holds)) {
		b = m.config.Catalog.Peek(ctx, project, request.Source)
		need.Holds = filepath.Base(b.Image)
	}
	m.takeSizeOf(b, project, &request)
	largest := Limits{Isolation: m.config.Limits.Isolation, MemoryMiB: math.MaxInt32, GPUs: MaxGPUs, MaxDiskMiB: m.config.Limits.MaxDiskMiB}
	err = cmp.Or(err, request.normalize(largest), request.Network.check())
	need.Resources = request.Resources
	return need, err
}
