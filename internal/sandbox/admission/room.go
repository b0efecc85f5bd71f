package admission

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// StartCost is the memory that a new machine is assumed to take until it has been measured.
	StartCost = 24 << 20
	maxQueued = 10000
	// maxOvertaken keeps a large request from blocking other projects at once, and from starving.
	maxOvertaken = 64
)

var errQueueFull = errdefs.New(errdefs.Unavailable, "%d creates are waiting for room already", maxQueued)

// room is the host's capacity and its queue. Projects are served round robin, and each project's requests in order.
type room struct {
	limit quota.Use

	mu       sync.Mutex
	promised quota.Use
	load     sandbox.HostLoad
	// queues has the project that is served next first. None of them is empty.
	queues []*projectQueue
	queued int
}

type projectQueue struct {
	project string
	waiting []*ticket
}

type ticket struct {
	resources sandbox.Resources
	queue     *projectQueue
	admitted  chan struct{}
	// overtaken counts the requests that went first because this one did not fit.
	overtaken int
}

// admit waits for room. The caller must release it.
func (r *room) admit(ctx context.Context, project string, resources sandbox.Resources, timeout time.Duration) error {
	if r.admitNow(resources) == "" {
		return nil
	}
	t, err := r.enqueue(project, resources)
	if err != nil {
		return err
	}
	select {
	case <-t.admitted:
		return nil
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	obstacle := r.withdraw(t)
	if obstacle == "" {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errdefs.New(errdefs.Unavailable, "the host had no room for %v: %s", timeout, obstacle)
}

// admitNow returns what keeps a sandbox out, or else admits it.
func (r *room) admitNow(resources sandbox.Resources) (obstacle string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if obstacle := r.obstacleLocked(resources); obstacle != "" {
		return obstacle
	}
	if r.queued > 0 {
		return "others are waiting for room"
	}
	r.promiseLocked(resources)
	return ""
}

func (r *room) enqueue(project string, resources sandbox.Resources) (*ticket, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queued >= maxQueued {
		return nil, errQueueFull
	}
	t := &ticket{resources: resources, queue: r.queueOfLocked(project), admitted: make(chan struct{})}
	t.queue.waiting = append(t.queue.waiting, t)
	r.queued++
	r.advanceLocked()
	return t, nil
}

func (r *room) queueOfLocked(project string) *projectQueue {
	for _, queue := range r.queues {
		if queue.project == project {
			return queue
		}
	}
	queue := &projectQueue{project: project}
	r.queues = append(r.queues, queue)
	return queue
}

// withdraw takes a ticket out of its queue, and says what has kept it there. It returns nothing for one that was admitted just now.
func (r *room) withdraw(t *ticket) (obstacle string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	position := slices.Index(t.queue.waiting, t)
	if position < 0 {
		return ""
	}
	obstacle = cmp.Or(r.obstacleLocked(t.resources), "it is kept for a larger sandbox that has waited longer")
	r.dequeueLocked(t.queue, position)
	r.advanceLocked()
	return obstacle
}

// adopt counts a sandbox that is running already.
func (r *room) adopt(resources sandbox.Resources) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.promiseLocked(resources)
}

func (r *room) release(resources sandbox.Resources) {
	r.shrink(resources.QuotaUse())
}

// grow promises more to a sandbox that runs, at once or not at all.
func (r *room) grow(by quota.Use) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if by.CPUs > 0 && r.promised.CPUs+by.CPUs > r.limit.CPUs {
		return errdefs.New(errdefs.Unavailable, "the host's limit of %d CPUs is promised", r.limit.CPUs)
	}
	if by.MemoryMiB > 0 && r.promised.MemoryMiB+by.MemoryMiB > r.limit.MemoryMiB {
		return errdefs.New(errdefs.Unavailable, "the host's limit of %d MiB of memory is promised", r.limit.MemoryMiB)
	}
	r.promised = r.promised.Plus(by)
	return nil
}

func (r *room) shrink(by quota.Use) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.promised = r.promised.Minus(by)
	r.advanceLocked()
}

func (r *room) setLoad(load sandbox.HostLoad) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load = load
	r.advanceLocked()
}

func (r *room) setMemoryLeft(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load.MemoryLeft = bytes
}

func (r *room) admitPoolEntry() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.load.MemoryLeft < 2*sandbox.StartReserve+StartCost {
		return false
	}
	r.load.MemoryLeft -= StartCost
	return true
}

func (r *room) status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Status{Promised: r.promised, Load: r.load, Queued: r.queued}
}

func (r *room) waitingProjects() (projects []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queue := range r.queues {
		projects = append(projects, queue.project)
	}
	return projects
}

func (r *room) obstacleLocked(resources sandbox.Resources) string {
	return sandbox.Obstacle(r.limit, r.promised, r.load, resources)
}

func (r *room) promiseLocked(resources sandbox.Resources) {
	r.promised = r.promised.Plus(resources.QuotaUse())
	r.load.MemoryLeft -= StartCost
}

// advanceLocked admits all that now fit.
func (r *room) advanceLocked() {
	for {
		i, found := r.nextLocked()
		if !found {
			return
		}
		for _, passed := range r.queues[:i] {
			passed.waiting[0].overtaken++
		}
		queue := r.queues[i]
		r.promiseLocked(queue.waiting[0].resources)
		close(queue.waiting[0].admitted)
		r.queues = append(slices.Delete(r.queues, i, i+1), queue)
		r.dequeueLocked(queue, 0)
	}
}

// nextLocked finds the first project whose oldest request fits, unless that would overtake another too often.
func (r *room) nextLocked() (index int, found bool) {
	for i, queue := range r.queues {
		oldest := queue.waiting[0]
		if r.obstacleLocked(oldest.resources) == "" {
			return i, true
		}
		if oldest.overtaken >= maxOvertaken {
			break
		}
	}
	return 0, false
}

func (r *room) dequeueLocked(queue *projectQueue, position int) {
	r.queued--
	queue.waiting = slices.Delete(queue.waiting, position, position+1)
	if len(queue.waiting) == 0 {
		r.queues = slices.DeleteFunc(r.queues, func(q *projectQueue) bool { return q == queue })
	}
}
