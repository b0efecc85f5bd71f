package kernel

import (
	"time"

	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sync"
)

const (
	// Processes under smallProcess bytes may take the sandbox smallProcessGrace
	// past its limit. When shared memory that outlived its owner fills the
	// sandbox, this lets the command that removes it run.
	smallProcess      = 16 << 20
	smallProcessGrace = 32 << 20
)

// oomKiller is not saved: a restored kernel finds its victim again. A sentry
// runs one kernel, so it need not be a field of it.
var oomKiller struct {
	mu     sync.Mutex
	victim *ThreadGroup
}

// awaitMemory holds t back while the sandbox is past its memory limit. Init is
// never held, so that it can always answer the host.
func (t *Task) awaitMemory() (waited bool) {
	if !t.k.mf.LimitExceeded() || t.tg == t.k.globalInit || t.k.makeRoom() {
		return false
	}
	_, _ = t.BlockWithTimeout(nil, true, time.Millisecond) // An interrupt ends the wait too.
	return true
}

// makeRoom kills the largest process if nothing else is about to free memory,
// and reports whether tasks may run.
func (k *Kernel) makeRoom() bool {
	oomKiller.mu.Lock()
	defer oomKiller.mu.Unlock()
	// Usage is read last: memory moves from the victim to the releaser to the host.
	freeing := (oomKiller.victim != nil && oomKiller.victim.memoryHeld() > 0) || k.mf.Releasing()
	excess := k.mf.Excess(0)
	if excess > 0 && freeing {
		return false
	}
	oomKiller.victim = nil
	if excess > 0 {
		victim, held := k.largestProcess()
		if victim != nil && (held >= smallProcess || excess > smallProcessGrace) {
			k.killForMemoryLocked(victim)
			return false
		}
	}
	k.mf.ClearLimitExceeded()
	return true
}

func (k *Kernel) largestProcess() (largest *ThreadGroup, most uint64) {
	for _, tg := range k.tasks.Root.ThreadGroups() {
		if tg == k.globalInit {
			continue
		}
		if held := tg.memoryHeld(); held > most {
			largest, most = tg, held
		}
	}
	return largest, most
}

// memoryManager returns nil once all of tg's tasks have let go of their memory.
func (tg *ThreadGroup) memoryManager() (memory *mm.MemoryManager) {
	tg.ForEachTask(func(t *Task) bool {
		t.WithMuLocked(func(t *Task) { memory = t.MemoryManager() })
		return memory == nil
	})
	return memory
}

func (tg *ThreadGroup) memoryHeld() uint64 {
	memory := tg.memoryManager()
	if memory == nil {
		return 0
	}
	return memory.MemoryHeld()
}

// KillDescriptorHoarder kills the process with the most open descriptors, if it
// has many, and reports whether it did. Buffers of pipes and sockets lie in the
// sentry's own heap, which the MemoryFile does not count.
func (k *Kernel) KillDescriptorHoarder() bool {
	var victim *ThreadGroup
	most := 32
	for _, tg := range k.tasks.Root.ThreadGroups() {
		var table *FDTable
		if leader := tg.Leader(); leader != nil && tg != k.globalInit {
			leader.WithMuLocked(func(t *Task) {
				if table = t.FDTable(); table != nil {
					table.IncRef()
				}
			})
		}
		if table != nil {
			if count := len(table.GetFDs(k.SupervisorContext())); count > most {
				victim, most = tg, count
			}
			table.DecRef(k.SupervisorContext())
		}
	}
	if victim != nil {
		oomKiller.mu.Lock()
		defer oomKiller.mu.Unlock()
		k.killForMemoryLocked(victim)
	}
	return victim != nil
}

func (k *Kernel) killForMemoryLocked(victim *ThreadGroup) {
	oomKiller.victim = victim
	victim.Leader().Cgroup2().KillForMemory(k.SupervisorContext(), victim)
}
