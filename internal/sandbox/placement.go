package sandbox

import (
	"cmp"
	"context"
	"math"
	"path/filepath"
	"sync"
	"time"

	"ramet/internal/fault"
	"ramet/internal/quota"
)

// place gives try the candidates for a need, until one does not decline. While all do, it waits for room.
func (m *Manager) place(ctx context.Context, need Need, try func(node string) error) error {
	deadline, waiting := time.Now().Add(m.config.Limits.queueTimeout(ctx)), false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		nodes, err := m.config.Fleet.Candidates(ctx, need)
		if err != nil && (!m.config.Limits.AwaitNodes || !fault.Is(err, fault.Invalid)) {
			return err
		}
		var refusals []error
		for _, node := range nodes {
			if err = try(node); !isDeclined(err) {
				return err
			} else if fault.Is(err, fault.Invalid) {
				refusals = append(refusals, fault.From(err))
			}
		}
		if len(nodes) > 0 && len(refusals) == len(nodes) {
			return refusals[0]
		} else if time.Now().After(deadline) {
			return fault.New(fault.Unavailable, "no node had room for %v: %v", m.config.Limits.queueTimeout(ctx), cmp.Or[any](err, "all that could run it are full, draining or down"))
		} else if !waiting {
			waiting = true
			if err := m.unplaced.add(need.Shape); err != nil {
				return err
			}
			defer m.unplaced.remove(need.Shape)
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
}

func (d *demand) add(shape Shape) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.total.Sandboxes >= maxQueued {
		return fault.New(fault.Unavailable, "%d creates are waiting for room already", maxQueued)
	}
	d.total = d.total.Plus(shape.use(), 1)
	return nil
}

func (d *demand) remove(shape Shape) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total = d.total.Plus(shape.use(), -1)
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
	if fault.Is(err, fault.Conflict) { // A repetition may have gone to another node, and won.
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
	b := Blueprint{Shape: m.config.Templates[need.Holds].shape()}
	if request.Snapshot != "" && !request.FilesOnly {
		need.Memory = request.Snapshot
	} else if request.Snapshot == "" && (request.Image != "" || !m.IsBuiltIn(need.Holds)) {
		b = m.config.Catalog.Peek(ctx, project, request.Source)
		need.Holds = filepath.Base(b.Image)
	}
	m.takeSizeOf(b, project, &request)
	largest := Limits{Isolation: m.config.Limits.Isolation, MemoryMiB: math.MaxInt32, GPUs: MaxGPUs, MaxDiskMiB: m.config.Limits.MaxDiskMiB}
	err = cmp.Or(err, request.normalize(largest), request.Network.check())
	need.Shape = request.Shape
	return need, err
}

// Capacity is what placement knows of a node.
type Capacity struct {
	// Ready is set once it can create.
	Ready bool `json:"ready"`
	// Most is the largest sandbox that it runs, and Limit what it promises to all together.
	Most     quota.Use `json:"most"`
	Limit    quota.Use `json:"limit"`
	Promised quota.Use `json:"promised"`
	// Unplaced is what its callers wait for.
	Unplaced quota.Use `json:"unplaced,omitzero"`
	// CPUs and MemoryMiB are really there.
	CPUs          int     `json:"cpus"`
	MemoryMiB     int     `json:"memory_mib"`
	BusyCPUs      float64 `json:"busy_cpus"`
	FreeMemoryMiB int     `json:"free_memory_mib"`
	FreeDiskMiB   int     `json:"free_disk_mib"`
	Overloaded    bool    `json:"overloaded,omitempty"`
}

// Capacity is as of the last measurement.
func (m *Manager) Capacity() Capacity {
	l := m.config.Limits
	promised, measured := m.admission.state()
	return Capacity{
		Ready: m.Ready() == nil, Most: quota.Use{CPUs: l.mostCPUs(), MemoryMiB: l.mostMemory(), GPUs: l.GPUs}, Limit: l.committable().use(), Promised: promised.use(), Unplaced: m.unplaced.get(),
		CPUs: l.CPUs, MemoryMiB: l.MemoryMiB, BusyCPUs: measured.busyCPUs, FreeMemoryMiB: int(measured.memoryLeft >> 20), FreeDiskMiB: int(measured.diskLeft >> 20), Overloaded: measured.cpuOverloaded,
	}
}

// CouldRun reports whether it would take a sandbox if it were empty.
func (c *Capacity) CouldRun(shape Shape) bool {
	return shape.CPUs <= c.Most.CPUs && shape.MemoryMiB <= c.Most.MemoryMiB && shape.GPUs <= c.Most.GPUs
}

// HasRoom reports whether it would take a sandbox now.
func (c *Capacity) HasRoom(shape Shape) bool {
	measured := load{memoryLeft: int64(c.FreeMemoryMiB) << 20, diskLeft: int64(c.FreeDiskMiB) << 20, cpuOverloaded: c.Overloaded}
	return c.Ready && c.CouldRun(shape) && obstacle(commitmentOf(c.Limit), commitmentOf(c.Promised), measured, shape) == noObstacle
}

func share(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// Fullness goes by what is scarcest, from 0 to 1.
func (c *Capacity) Fullness() float64 {
	return min(1, max(1-share(c.FreeMemoryMiB, c.MemoryMiB), c.BusyCPUs/float64(max(c.CPUs, 1)), share(c.Promised.Sandboxes, c.Limit.Sandboxes)))
}

// Demand is in nodes like this one. What waits counts with all that it has asked for, and GPUs only on a node that has some.
func (c *Capacity) Demand() float64 {
	waiting := max(share(c.Unplaced.MemoryMiB, c.MemoryMiB), share(c.Unplaced.Sandboxes, c.Limit.Sandboxes))
	if c.Limit.GPUs > 0 {
		return max(c.Fullness()+waiting, share(c.Promised.GPUs+c.Unplaced.GPUs, c.Limit.GPUs))
	}
	return c.Fullness() + waiting
}
