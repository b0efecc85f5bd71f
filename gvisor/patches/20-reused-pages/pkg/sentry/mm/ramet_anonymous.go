package mm

import (
	"math/bits"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

const (
	firstStack = 64 << 10
	// largestReused covers the first heap of glibc's malloc.
	largestReused = 144 << 10
)

// anonymousRange returns which part of around to allocate for an access to ar.
// A stack begins small and doubles, so that it is cheap to copy, and can have reused pages.
func anonymousRange(vseg vmaIterator, ar, around hostarch.AddrRange) hostarch.AddrRange {
	depth := vseg.End() - max(ar.Start, around.Start)
	if !vseg.ValuePtr().growsDown || depth > hostarch.Addr(hostarch.HugePageSize) {
		return around
	}
	size := max(hostarch.Addr(1)<<bits.Len64(uint64(depth-1)), firstStack)
	if vseg.End()-around.Start > size {
		around.Start = vseg.End() - size
	}
	return around
}

// allocateAnonymousLocked allocates pages for ar and maps them. A small range gets
// pages that were freed a moment ago, since zeroing one is ten times as quick as having the host make one.
func (mm *MemoryManager) allocateAnonymousLocked(ar hostarch.AddrRange, perms hostarch.AccessType, opts pgalloc.AllocOpts) (memmap.FileRange, error) {
	length := uint64(ar.Length())
	reuses := length <= largestReused && mm.mf.CanReuse(length)
	if reuses {
		opts.Mode = pgalloc.AllocateCallerIndirectCommit
	}
	pages, err := mm.mf.Allocate(length, opts)
	if err != nil {
		return pages, err
	}
	mm.mapNewPagesLocked(ar, pages, perms)
	if reuses {
		mm.populateLocked(ar)
	}
	return pages, nil
}

// growHeapAndUnlock allocates what brk(2) has added, if that is little, since it is touched at once.
//
// Preconditions: mm.mappingMu must be locked for writing.
func (mm *MemoryManager) growHeapAndUnlock(ctx context.Context, vseg vmaIterator, ar hostarch.AddrRange) {
	if ar.Length() > hostarch.Addr(hostarch.HugePageSize) {
		mm.mappingMu.Unlock()
		return
	}
	mm.populateVMAAndUnlock(ctx, vseg, ar, memmap.PlatformEffectDefault)
}
