package pgalloc

import (
	"math"
	"runtime"
	"time"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

const (
	// keptFor is how long freed pages wait for the next allocation, before the host gets them back.
	keptFor = 200 * time.Millisecond
	// mostKept is how many bytes may wait.
	mostKept = 4 << 20
	// largestKept leaves out large ranges, most of which were never touched.
	largestKept = 256 << 10
)

// keptWaste is waste that the releaser does not see yet. It is guarded by MemoryFile.mu.
type keptWaste struct {
	// others has a gap for each kept range, as MemoryFile.unwasteSmall has for the rest of the waste.
	others unwasteSet
	bytes  uint64
	// timer runs, and others is valid, from the first kept range until all are released.
	timer *time.Timer
}

// keepLocked reports whether it has taken pages that have just been freed.
func (f *MemoryFile) keepLocked(fr memmap.FileRange) bool {
	kept := &f.kept
	// On a full disk, zeroing a page that was written back could fail.
	if !f.layers.enabled || f.opts.DiskBackedFile {
		return false
	}
	if fr.Length() > largestKept || kept.bytes+fr.Length() > mostKept {
		return false
	}
	if kept.timer == nil {
		kept.others.InsertRange(memmap.FileRange{End: math.MaxUint64}, unwasteInfo{})
		kept.timer = time.AfterFunc(keptFor, func() { f.Releasing() })
	}
	kept.others.RemoveFullRange(fr)
	kept.bytes += fr.Length()
	return true
}

// releaseKeptLocked passes all kept pages on to the releaser.
func (f *MemoryFile) releaseKeptLocked() {
	kept := &f.kept
	if kept.timer == nil {
		return
	}
	for gap := kept.others.FirstLargeEnoughGap(1); gap.Ok(); gap = gap.NextLargeEnoughGap(1) {
		f.unwasteSmall.RemoveFullRange(gap.Range())
		f.haveWaste = true
	}
	kept.timer.Stop()
	*kept = keptWaste{}
	f.releaseCond.Signal()
}

func (f *MemoryFile) canReuseLocked(length uint64) bool {
	return f.kept.bytes >= length && f.kept.others.FirstLargeEnoughGap(length).Ok()
}

// CanReuse reports whether an allocation that commits its pages would get kept ones now.
func (f *MemoryFile) CanReuse(length uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.canReuseLocked(length)
}

// wasteForLocked returns the set from which the caller must recycle pages for alloc, if that has room.
func (f *MemoryFile) wasteForLocked(alloc *allocState, usual *unwasteSet) *unwasteSet {
	if alloc.huge || !f.canReuseLocked(alloc.length) {
		return usual
	}
	// What the sentry writes may be code, and Linux on arm64 clears a page from the instruction cache only before it first runs.
	isWrittenBySentry := alloc.isOverwritten() || alloc.opts.Kind != usage.Anonymous
	if runtime.GOARCH == "arm64" && isWrittenBySentry {
		return usual
	}
	f.kept.bytes -= alloc.length
	alloc.isPopulated = true // The sentry has most likely mapped these pages already.
	return &f.kept.others
}

// isOverwritten reports whether recycled pages need no zeroing, because they become a copy of a process's memory.
// Allocate frees each page that the copy has not filled to its end.
func (alloc *allocState) isOverwritten() bool {
	return alloc.opts.ReaderFunc != nil && alloc.opts.Kind == usage.Anonymous
}
