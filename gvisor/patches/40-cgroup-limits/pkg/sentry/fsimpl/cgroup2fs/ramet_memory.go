package cgroup2fs

import (
	"math"
	"time"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sync"
)

const (
	// memoryPoll is how long a task of a full cgroup waits before it looks again.
	memoryPoll = 2 * time.Millisecond
	// smallGrowth may go unnoticed for a few times as long as a scan takes.
	smallGrowth = 2 << 20
	// mostOvershoot bounds memoryLimit.overshoot.
	mostOvershoot = 16 << 20
)

// memoryUse is what a cgroup and its descendants held at the last scan. A page
// is charged once, to the cgroup that allocated it, however many processes map it.
type memoryUse struct {
	anonymous uint64
	shared    uint64
}

func (u memoryUse) total() uint64 { return u.anonymous + u.shared }

// add leaves out freed pages, which count as the system's until the host has them back.
// It also leaves out the cached pages of volumes, which Linux would reclaim and never kill for.
func (u *memoryUse) add(stats usage.MemoryStats) {
	u.anonymous += stats.Anonymous
	u.shared += stats.Tmpfs
}

// memoryLimit is what a memory controller needs to enforce memory.max.
type memoryLimit struct {
	// checkedAt is the MemoryFile's count of checks when this limit was last looked at. It is not saved.
	checkedAt atomicbitops.Uint64
	isFull    atomicbitops.Bool

	// mu guards the rest, but for the events. It comes before filesystem.treeMu.
	mu sync.Mutex
	// overshoot is how much shared memory got past the limit before the last kill. Linux would not have
	// let it in, and no kill frees it, so it is not held against the processes that are left.
	overshoot uint64
	peak      uint64
	// waitingSince is when the cgroup began to wait for a process to exit. It is not saved.
	waitingSince time.Time

	events     memoryEventCounts
	eventsFile *eventFile
	// These hold by themselves, since nothing is ever reclaimed or swapped.
	min     int64
	low     int64
	swapMax int64
}

// scanner finds the pages that programs have touched, which the sentry does not see happen.
// A scan asks the host about each page that was untouched before, so it runs only when it could matter.
// A sentry has one MemoryFile for memory, and so one scanner, which is not saved.
var scanner pageScanner

type pageScanner struct {
	mu       sync.Mutex
	lastEnd  time.Time
	lastTook time.Duration
	// unaccounted is how much of the MemoryFile no scan had found at the last look.
	unaccounted uint64
	// growth adds up each rise of unaccounted since the last scan. A fall may be another cgroup's.
	growth uint64
}

// scanMaxAge makes up for growth that a release has hidden between two looks.
const scanMaxAge = time.Second

func (s *pageScanner) scan(mf *pgalloc.MemoryFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := time.Now()
	mf.ScanUsage()
	s.unaccounted, _ = mf.UnaccountedUsage() // It only looks at a file that is open.
	s.growth = 0
	s.lastEnd = time.Now()
	s.lastTook = s.lastEnd.Sub(start)
}

// sinceScan returns how much all cgroups together have touched since the last scan, how long ago that was, and how long it took.
func (s *pageScanner) sinceScan(mf *pgalloc.MemoryFile) (growth uint64, age, cost time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unaccounted, _ := mf.UnaccountedUsage() // It only looks at a file that is open.
	s.growth += unaccounted - min(unaccounted, s.unaccounted)
	s.unaccounted = unaccounted
	return s.growth, time.Since(s.lastEnd), s.lastTook
}

func (m *memory) hasLimit() bool { return m.maxBytes.Load() != math.MaxInt64 }

// isUnderLimit reports whether m or any ancestor has a limit. m may be nil.
func (m *memory) isUnderLimit() bool {
	for ; m != nil; m = m.parent {
		if m.hasLimit() {
			return true
		}
	}
	return false
}

func (m *memory) knownUse() (use memoryUse) {
	if m.parent == nil {
		stats, _ := usage.MemoryAccounting.Copy()
		use.add(stats)
		return use
	}
	m.c.fs.treeMu.RLock()
	defer m.c.fs.treeMu.RUnlock()
	addOwn := func(c *cgroup) bool {
		own, ok := c.ctrls[kernel.Cgroup2Memory].(*memory)
		if ok {
			stats, _ := usage.MemoryAccounting.CopyPerCg(own.id)
			use.add(stats)
		}
		return ok
	}
	addOwn(m.c)
	m.c.walkSubtreeLocked(addOwn)
	return use
}

// currentUse is for the files that show it.
func (m *memory) currentUse(k *kernel.Kernel) memoryUse {
	m.limit.mu.Lock()
	defer m.limit.mu.Unlock()
	scanner.scan(k.MemoryFile())
	use := m.knownUse()
	m.limit.peak = max(m.limit.peak, use.total())
	return use
}

// measureLocked returns the use, and how far it is past the limit.
func (m *memory) measureLocked(k *kernel.Kernel) (use memoryUse, excess uint64) {
	growth, age, cost := scanner.sinceScan(k.MemoryFile())
	use = m.knownUse()
	if m.needsScanLocked(use, growth, age, cost) {
		scanner.scan(k.MemoryFile())
		use = m.knownUse()
	}
	m.limit.peak = max(m.limit.peak, use.total())
	if use.total() <= uint64(m.maxBytes.Load()) {
		m.limit.overshoot = 0
	}
	return use, use.total() - min(use.total(), m.allowanceLocked(use))
}

func (m *memory) allowanceLocked(use memoryUse) uint64 {
	return uint64(m.maxBytes.Load()) + min(m.limit.overshoot, use.shared)
}

// needsScanLocked supposes that all growth since the last scan was this cgroup's.
func (m *memory) needsScanLocked(known memoryUse, growth uint64, age, cost time.Duration) bool {
	atMost := known.total() + growth
	if growth > 0 && atMost > m.allowanceLocked(known) {
		return growth > smallGrowth || age > 4*cost
	}
	isDue := age > scanMaxAge || atMost > m.limit.peak+smallGrowth
	return isDue && age > 32*cost
}

// needsCheck is on the path of every system call, once any cgroup has a limit.
func (m *memory) needsCheck(k *kernel.Kernel) bool {
	if !m.hasLimit() {
		return false
	}
	return m.limit.isFull.Load() || m.limit.checkedAt.Load() != k.MemoryFile().LimitChecks()
}

// HasRoom implements kernel.Cgroup2Limits.
func (c *cgroup) HasRoom(k *kernel.Kernel, more uint64) bool {
	for m := c.closestMemory(); m != nil; m = m.parent {
		mustLook := m.needsCheck(k) || (more > 0 && m.hasLimit())
		if mustLook && !m.hasRoom(k, more) {
			return false
		}
	}
	return true
}

func (m *memory) hasRoom(k *kernel.Kernel, more uint64) bool {
	// Whoever chooses a victim waits for other processes' locks, and those could wait for the caller's.
	if !m.limit.mu.TryLock() {
		return !m.limit.isFull.Load()
	}
	defer m.limit.mu.Unlock()
	checks := k.MemoryFile().LimitChecks()
	use, excess := m.measureLocked(k)
	if excess > 0 {
		m.limit.isFull.Store(true) // The task then makes room before it tries again.
		return false
	}
	m.limit.checkedAt.Store(checks)
	return use.total()+more <= m.allowanceLocked(use)
}

// applyLimit follows a write to memory.max. As on Linux, it kills until the cgroup fits.
func (m *memory) applyLimit(ctx context.Context) error {
	t := kernel.TaskFromContext(ctx)
	if t == nil || !m.hasLimit() {
		return nil
	}
	kernel.NoteCgroupLimit()
	m.currentUse(t.Kernel())
	for !m.makeRoom(t, t.Kernel()) {
		_, _ = t.BlockWithTimeout(nil, true, memoryPoll) // An interrupt is seen below.
		if !t.Interrupted() {
			continue
		}
		if t.StopRequested() {
			return linuxerr.ErrInterrupted // The write is repeated after the save.
		}
		return nil
	}
	return nil
}

// passChargesToParent keeps the pages of a controller that goes away under the limits above it. It ignores other controllers.
func passChargesToParent(ctx context.Context, gone controller) {
	if m, ok := gone.(*memory); ok && m.parent.isUnderLimit() {
		kernel.KernelFromContext(ctx).MemoryFile().MoveCharges(m.id, m.parent.id)
	}
}
