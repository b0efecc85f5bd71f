package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

// Limits is what the operator lets the sandboxes have of the host.
type Limits struct {
	// Isolation is that of a sandbox for which nothing else names one; by default GVisor.
	Isolation string
	// CPUs and MemoryMiB are what is really there.
	CPUs      int
	MemoryMiB int
	// GPUs are never shared. NoGPUs says why there are none.
	GPUs   int
	NoGPUs string
	// The overcommit ratios cap the sum of what the sandboxes may ask for. Zero is no cap.
	CPUOvercommit    float64
	MemoryOvercommit float64
	MaxSandboxes     int
	// MaxDiskMiB is the largest disk that one sandbox may have. Zero is no cap.
	MaxDiskMiB int
	// ProjectStorageMiB bounds each project's snapshots and pauses together. Zero is no cap.
	ProjectStorageMiB int
	// DefaultTTL and SaveInterval, unless zero, replace the constants DefaultTTL and DefaultSaveInterval.
	DefaultTTL, SaveInterval time.Duration
	// QueueTimeout is how long a create waits for room.
	QueueTimeout time.Duration
	// AwaitNodes has it wait also if no node of the fleet could ever run it, since such a one may be on its way.
	AwaitNodes bool
}

type commitment struct{ sandboxes, cpus, memoryMiB, gpus int }

func (c commitment) use() quota.Use {
	return quota.Use{Sandboxes: c.sandboxes, CPUs: c.cpus, MemoryMiB: c.memoryMiB, GPUs: c.gpus}
}

func commitmentOf(u quota.Use) commitment {
	return commitment{u.Sandboxes, u.CPUs, u.MemoryMiB, u.GPUs}
}

func (l Limits) committable() commitment {
	scale := func(amount int, ratio float64) int {
		if ratio == 0 {
			return math.MaxInt
		}
		return int(float64(amount) * ratio)
	}
	return commitment{l.MaxSandboxes, scale(l.CPUs, l.CPUOvercommit), scale(l.MemoryMiB, l.MemoryOvercommit), l.GPUs}
}

const (
	// startCost is what a new sandbox is assumed to take until it has been measured.
	startCost = 24 << 20
	// startReserve is memory that is not given to new sandboxes, so that those running can grow.
	startReserve = 64 << 20
	// leastDisk is small, since what a project has to leave to the others can be.
	leastDisk = 8 << 20
	maxQueued = 10000
	// maxOvertaken keeps a large request from blocking other projects at once, and from starving.
	maxOvertaken = 64
)

// load is a measurement of the host.
type load struct {
	memoryLeft    int64
	diskLeft      int64
	busyCPUs      float64
	cpuOverloaded bool
}

// admission decides when a create may go ahead. Waiting creates are served one
// project after the other, and each project's in order.
type admission struct {
	limits Limits

	mu        sync.Mutex
	committed commitment
	load      load
	turns     []*projectQueue
	queued    int
}

type projectQueue struct {
	project string
	waiting []*ticket
}

type ticket struct {
	shape    Resources
	admitted chan struct{}
	// overtaken counts the creates that went first because this one did not fit.
	overtaken int
}

// admit waits for room. The caller must release it.
func (a *admission) admit(ctx context.Context, project string, shape Resources) error {
	a.mu.Lock()
	if a.queued == 0 && a.obstacleLocked(shape) == "" {
		a.commitLocked(shape, 1)
		a.mu.Unlock()
		return nil
	}
	if a.queued >= maxQueued {
		a.mu.Unlock()
		return errdefs.New(errdefs.Unavailable, "%d creates are waiting for room already", maxQueued)
	}
	t := &ticket{shape: shape, admitted: make(chan struct{})}
	i := slices.IndexFunc(a.turns, func(q *projectQueue) bool { return q.project == project })
	if i < 0 {
		i, a.turns = len(a.turns), append(a.turns, &projectQueue{project: project})
	}
	queue := a.turns[i]
	queue.waiting = append(queue.waiting, t)
	a.queued++
	a.advanceLocked()
	a.mu.Unlock()

	timeout := time.NewTimer(a.limits.queueTimeout(ctx))
	defer timeout.Stop()
	select {
	case <-t.admitted:
		return nil
	case <-timeout.C:
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	position := slices.Index(queue.waiting, t)
	if position < 0 {
		return nil // It was admitted just now.
	}
	why := cmp.Or(a.obstacleLocked(shape), "it is kept for a larger sandbox that has waited longer")
	a.dequeueLocked(queue, position)
	a.advanceLocked()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errdefs.New(errdefs.Unavailable, "the host had no room for %v: %s", a.limits.queueTimeout(ctx), why)
}

// adopt counts a sandbox that is running already.
func (a *admission) adopt(shape Resources) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.commitLocked(shape, 1)
}

func (a *admission) release(shape Resources) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.commitLocked(shape, -1)
	a.advanceLocked()
}

// resize does not wait.
func (a *admission) resize(from, to Resources) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	cpus, memory := to.CPUs-from.CPUs, to.MemoryMiB-from.MemoryMiB
	if most := a.limits.committable(); cpus > 0 && a.committed.cpus+cpus > most.cpus {
		return errdefs.New(errdefs.Unavailable, "the host's limit of %d CPUs is promised", most.cpus)
	} else if memory > 0 && a.committed.memoryMiB+memory > most.memoryMiB {
		return errdefs.New(errdefs.Unavailable, "the host's limit of %d MiB of memory is promised", most.memoryMiB)
	}
	a.committed.cpus += cpus
	a.committed.memoryMiB += memory
	a.advanceLocked()
	return nil
}

func (a *admission) setLoad(measured load) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.load = measured
	a.advanceLocked()
}

// spareMemory reports whether a pool may take room for one more entry, and counts it if so.
func (a *admission) spareMemory() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.load.memoryLeft < 2*startReserve+startCost {
		return false
	}
	a.load.memoryLeft -= startCost
	return true
}

func (a *admission) waiting() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.queued
}

func (a *admission) waitingProjects() (projects []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, queue := range a.turns {
		projects = append(projects, queue.project)
	}
	return projects
}

// admitNow returns what keeps a sandbox out, or else admits it.
func (a *admission) admitNow(shape Resources) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	why := a.obstacleLocked(shape)
	if why == "" && a.queued > 0 {
		why = "others are waiting for room"
	} else if why == "" {
		a.commitLocked(shape, 1)
	}
	return why
}

func (a *admission) setMemoryLeft(bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.load.memoryLeft = bytes
}

func (a *admission) state() (commitment, load) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.committed, a.load
}

// An obstacle is the format of what keeps a sandbox out.
const (
	noObstacle     = ""
	sandboxesLimit = "it runs its limit of %d sandboxes"
	cpusLimit      = "its limit of %d CPUs is promised"
	memoryLimit    = "its limit of %d MiB of memory is promised"
)

func obstacle(most, committed commitment, measured load, shape Resources) string {
	switch {
	case committed.sandboxes >= most.sandboxes:
		return sandboxesLimit
	case committed.cpus+shape.CPUs > most.cpus:
		return cpusLimit
	case committed.memoryMiB+shape.MemoryMiB > most.memoryMiB:
		return memoryLimit
	case shape.GPUs > 0 && committed.gpus+shape.GPUs > most.gpus:
		return "its GPUs are taken"
	case measured.memoryLeft < startReserve:
		return "its memory is in use"
	case measured.diskLeft < leastDisk:
		return "its disk is full"
	case measured.cpuOverloaded:
		return "its CPUs are overloaded"
	}
	return noObstacle
}

// obstacleLocked says what keeps a sandbox out, if anything.
func (a *admission) obstacleLocked(shape Resources) string {
	most := a.limits.committable()
	switch why := obstacle(most, a.committed, a.load, shape); why {
	case sandboxesLimit:
		return fmt.Sprintf(sandboxesLimit, most.sandboxes)
	case cpusLimit:
		return fmt.Sprintf(cpusLimit, most.cpus)
	case memoryLimit:
		return fmt.Sprintf(memoryLimit, most.memoryMiB)
	default:
		return why
	}
}

func (a *admission) commitLocked(shape Resources, sign int) {
	a.committed.sandboxes += sign
	a.committed.cpus += sign * shape.CPUs
	a.committed.memoryMiB += sign * shape.MemoryMiB
	a.committed.gpus += sign * shape.GPUs
	if sign > 0 {
		a.load.memoryLeft -= startCost
	}
}

func (a *admission) advanceLocked() {
	for i := 0; i < len(a.turns); {
		queue := a.turns[i]
		t := queue.waiting[0]
		if a.obstacleLocked(t.shape) != "" {
			if t.overtaken >= maxOvertaken {
				return
			}
			i++
			continue
		}
		for _, passed := range a.turns[:i] {
			passed.waiting[0].overtaken++
		}
		a.commitLocked(t.shape, 1)
		close(t.admitted)
		a.turns = append(slices.Delete(a.turns, i, i+1), queue)
		a.dequeueLocked(queue, 0)
		i = 0
	}
}

func (a *admission) dequeueLocked(queue *projectQueue, position int) {
	a.queued--
	if queue.waiting = slices.Delete(queue.waiting, position, position+1); len(queue.waiting) == 0 {
		a.turns = slices.DeleteFunc(a.turns, func(q *projectQueue) bool { return q == queue })
	}
}
