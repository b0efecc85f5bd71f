package pgalloc

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// CgroupHasRoom reports whether the caller's cgroups stay within their limits with some more bytes. The kernel package sets it.
// The caller may hold a file's locks, except one that a page fault takes.
var CgroupHasRoom = func(ctx context.Context, more uint64) bool { return true }

// LimitChecks counts the calls of CheckLimit, which come with each tick and with each MiB that is allocated.
// A cgroup's limit is looked at just as often.
func (f *MemoryFile) LimitChecks() uint64 {
	return f.limit.checks.Load()
}

// ScanUsage charges the pages that have been touched since the last scan to their cgroups.
// Unlike UpdateUsage, it never puts the scan off.
func (f *MemoryFile) ScanUsage() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.isSaving {
		_ = f.updateUsageLocked(nil) // What it has missed, the next scan finds.
	}
}

// MoveCharges charges all pages of one memory cgroup to another.
func (f *MemoryFile) MoveCharges(from, to uint32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for seg := f.memAcct.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		info := seg.ValuePtr()
		if info.memCgID != from {
			continue
		}
		info.memCgID = to
		if info.knownCommitted {
			usage.MemoryAccounting.Dec(seg.Range().Length(), info.kind, from)
			usage.MemoryAccounting.Inc(seg.Range().Length(), info.kind, to)
		}
	}
}
