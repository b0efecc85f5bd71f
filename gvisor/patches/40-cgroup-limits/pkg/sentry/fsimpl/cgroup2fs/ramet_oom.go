package cgroup2fs

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// exitPatience is how long a full cgroup waits for a process to exit. That process may itself wait for one that is held back.
const exitPatience = 10 * time.Second

// leastOOMScoreAdj asks never to be killed. Such a process still is, if no other is left.
const leastOOMScoreAdj = -1000

type memoryEvent int

const (
	eventOOM memoryEvent = iota
	eventKill
	eventGroupKill
	memoryEventKinds
)

// memoryEventCounts include the events of all descendants.
type memoryEventCounts [memoryEventKinds]atomicbitops.Uint64

func (m *memory) count(ctx context.Context, event memoryEvent) {
	for ; m != nil; m = m.parent {
		m.limit.events[event].Add(1)
		if m.limit.eventsFile != nil {
			m.limit.eventsFile.Notify(ctx)
		}
	}
}

// writeEvents shows each OOM as "max" too, since there is nothing to reclaim in between.
func (m *memory) writeEvents(buf *bytes.Buffer) {
	events := &m.limit.events
	fmt.Fprintf(buf, "low 0\nhigh 0\nmax %[1]d\noom %[1]d\noom_kill %d\noom_group_kill %d\nsock_throttled 0\n",
		events[eventOOM].Load(), events[eventKill].Load(), events[eventGroupKill].Load())
}

func (m *memory) setEventsFile(file *eventFile) { m.limit.eventsFile = file }

// OOMKills implements kernel.Cgroup2Limits.
func (c *cgroup) OOMKills() uint64 {
	return c.closestMemory().limit.events[eventKill].Load()
}

// makeRoom kills a process if m is past its limit and none is about to exit, and reports whether m's tasks may run.
func (m *memory) makeRoom(ctx context.Context, k *kernel.Kernel) (mayRun bool) {
	limit := &m.limit
	limit.mu.Lock()
	defer limit.mu.Unlock()
	limit.checkedAt.Store(k.MemoryFile().LimitChecks())
	isFull := m.freeMemoryLocked(ctx, k)
	limit.isFull.Store(isFull)
	if !isFull {
		limit.waitingSince = time.Time{}
	}
	return !isFull
}

// freeMemoryLocked reports whether memory is needed, and is about to be freed.
func (m *memory) freeMemoryLocked(ctx context.Context, k *kernel.Kernel) bool {
	limit := &m.limit
	if _, excess := m.measureLocked(k); excess == 0 {
		return false
	}
	if limit.waitingSince.IsZero() {
		limit.waitingSince = time.Now()
	}
	// A task leaves its cgroup only after it has freed its memory, so the use must be read again after this.
	living, anyIsDying := m.c.processes(k)
	if anyIsDying && time.Since(limit.waitingSince) < exitPatience {
		return true
	}
	use, excess := m.measureLocked(k)
	if excess == 0 || len(living) == 0 {
		return false
	}
	most := uint64(m.maxBytes.Load())
	limit.overshoot = min(use.total()-min(use.total(), most), use.shared, mostOvershoot)
	limit.waitingSince = time.Now()
	m.count(ctx, eventOOM)
	victim := chooseVictim(living, most)
	cgroupOf(victim).killForMemory(ctx, victim, m)
	return true
}

// processes returns those of c and its descendants that a kill would end, and whether any other is on its way out.
func (c *cgroup) processes(k *kernel.Kernel) (living map[*kernel.ThreadGroup]*kernel.Task, anyIsDying bool) {
	living = make(map[*kernel.ThreadGroup]*kernel.Task)
	agent := k.GlobalInit()
	for _, t := range c.tasksInSubtree() {
		switch {
		case t.ThreadGroup() == agent:
		case t.ExitState() != kernel.TaskExitNone || t.FatalSignalPending():
			anyIsDying = true
		default:
			living[t.ThreadGroup()] = t
		}
	}
	return living, anyIsDying
}

func (c *cgroup) tasksInSubtree() (tasks []*kernel.Task) {
	c.fs.treeMu.RLock()
	defer c.fs.treeMu.RUnlock()
	c.fs.tasksMu.RLock()
	defer c.fs.tasksMu.RUnlock()
	addOwn := func(each *cgroup) bool {
		for t := range each.tasks {
			tasks = append(tasks, t)
		}
		return true
	}
	addOwn(c)
	c.walkSubtreeLocked(addOwn)
	return tasks
}

// chooseVictim picks the largest process. As on Linux, each point of oom_score_adj counts as a thousandth of the limit.
func chooseVictim(processes map[*kernel.ThreadGroup]*kernel.Task, limit uint64) (victim *kernel.ThreadGroup) {
	highest := int64(math.MinInt64)
	for process, task := range processes {
		adjustment := int64(task.OOMScoreAdj())
		score := int64(process.MemoryTouched()) + adjustment*int64(limit/1000)
		if adjustment == leastOOMScoreAdj {
			score += math.MinInt64 / 2
		}
		if score > highest {
			victim = process
			highest = score
		}
	}
	return victim
}

// cgroupOf asks a thread that is alive, since a leader that has exited does not move with the others.
func cgroupOf(process *kernel.ThreadGroup) *cgroup {
	found := process.Leader()
	process.ForEachTask(func(t *kernel.Task) bool {
		found = t
		return t.ExitState() != kernel.TaskExitNone
	})
	return found.Cgroup2().(*cgroup)
}

// KillForMemory implements kernel.Cgroup2Limits.
func (c *cgroup) KillForMemory(ctx context.Context, victim *kernel.ThreadGroup) {
	c.killForMemory(ctx, victim, nil)
}

// killForMemory kills a process of c, and the rest of the highest cgroup that has memory.oom.group.
// It looks no higher than full, which is nil if the whole sandbox is.
func (c *cgroup) killForMemory(ctx context.Context, victim *kernel.ThreadGroup, full *memory) {
	var group *memory
	for m := c.closestMemory(); m != nil; m = m.parent {
		if m.oomGroup.Load() {
			group = m
		}
		if m == full {
			break
		}
	}
	if group == nil {
		killAndCount(ctx, victim)
		return
	}
	group.count(ctx, eventGroupKill)
	members, _ := group.c.processes(kernel.KernelFromContext(ctx))
	killAndCount(ctx, victim)
	for member, task := range members {
		if member != victim && task.OOMScoreAdj() != leastOOMScoreAdj {
			killAndCount(ctx, member)
		}
	}
}

// killAndCount counts first, so that whoever sees the process end also sees why.
// The signal is forced, or a container's first process would ignore it.
func killAndCount(ctx context.Context, victim *kernel.ThreadGroup) {
	cgroupOf(victim).closestMemory().count(ctx, eventKill)
	_ = victim.SendForcedSignal(kernel.SignalInfoPriv(linux.SIGKILL)) // It may have just exited.
}
