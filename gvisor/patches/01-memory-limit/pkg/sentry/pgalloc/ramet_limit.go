package pgalloc

import (
	"time"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// processReserve is kept from tmpfs, so that a command can always start and
// remove the file that took the rest.
const processReserve = 16 << 20

// checkEvery is how many bytes are allocated between two measurements, which take two system calls.
const checkEvery = 1 << 20

// commitLimit bounds the bytes that a MemoryFile holds on the host.
//
// Pages are committed when they are touched, which the sentry does not see, so
// the limit is not enforced by failing allocations. They only raise exceeded,
// and the kernel package then holds tasks back until there is room again.
type commitLimit struct {
	bytes    atomicbitops.Uint64
	exceeded atomicbitops.Bool
	// unchecked counts the bytes that were allocated since the last measurement.
	unchecked atomicbitops.Uint64
	checks    atomicbitops.Uint64
	// guard may refuse more file data, for a reason of the host's.
	guard func(bytes uint64) error
}

// SetGuard must precede the first allocation.
func (f *MemoryFile) SetGuard(guard func(bytes uint64) error) {
	f.limit.guard = guard
}

// AskGuard returns an error if a tmpfs may not take some more bytes of f.
func (f *MemoryFile) AskGuard(bytes uint64) error {
	if f.limit.guard == nil {
		return nil
	}
	return f.limit.guard(bytes)
}

// SetLimit bounds f's committed bytes. Zero means no bound.
func (f *MemoryFile) SetLimit(bytes uint64) {
	f.limit.bytes.Store(bytes)
}

// Excess returns how far f would be past its limit with more bytes committed.
func (f *MemoryFile) Excess(more uint64) uint64 {
	limit := f.limit.bytes.Load()
	if limit == 0 {
		return 0
	}
	used, err := f.TotalUsage()
	if err != nil || used+more <= limit {
		return 0
	}
	return used + more - limit
}

// CheckLimit measures f, and reports whether it is past its limit.
func (f *MemoryFile) CheckLimit() bool {
	f.limit.checks.Add(1)
	over := f.Excess(0) > 0
	if over {
		f.limit.exceeded.Store(true)
	}
	return over
}

// LimitExceeded reports whether a check has failed since ClearLimitExceeded.
func (f *MemoryFile) LimitExceeded() bool {
	return f.limit.exceeded.Load()
}

// ClearLimitExceeded lets tasks run until the next failed check.
func (f *MemoryFile) ClearLimitExceeded() {
	f.limit.exceeded.Store(false)
}

// Releasing reports whether freed pages are still on their way to the host, and hurries those.
func (f *MemoryFile) Releasing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.releaseKeptLocked()
	return f.haveWaste
}

// hasRoom gives freed pages a moment to reach the host, before it says no.
func (f *MemoryFile) hasRoom(more uint64) bool {
	const patience = 50
	for range patience {
		if f.Excess(more) == 0 {
			return true
		}
		if !f.Releasing() {
			break
		}
		time.Sleep(100 * time.Microsecond)
	}
	return f.Excess(more) == 0
}

// admit refuses tmpfs writes that do not fit, since no kill would free them.
func (f *MemoryFile) admit(length uint64, opts *AllocOpts) error {
	if opts.Kind == usage.Tmpfs && opts.Mode != AllocateUncommitted && !f.hasRoom(length+processReserve) {
		return linuxerr.ENOSPC
	}
	if f.limit.unchecked.Add(length) >= checkEvery {
		f.limit.unchecked.Store(0)
		f.CheckLimit()
	}
	if opts.Kind == usage.Tmpfs {
		return f.AskGuard(length)
	}
	return nil
}
