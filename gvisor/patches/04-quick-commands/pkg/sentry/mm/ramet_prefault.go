package mm

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// Prefault maps mm's memory and private files into its address space, which is
// empty after a restore. It allocates nothing. Each mapping saves a fault that
// costs four times as much, but a process with more than most is left alone.
func (mm *MemoryManager) Prefault(ctx context.Context, most int) {
	mm.mappingMu.RLock()
	defer mm.mappingMu.RUnlock()
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	count := 0
	for vseg := mm.vmas.FirstSegment(); vseg.Ok() && count <= most; vseg = vseg.NextSegment() {
		count++
	}
	if count > most {
		return
	}
	// After an error the rest is mapped on demand, and reported to whoever touches it.
	for vseg := mm.vmas.FirstSegment(); vseg.Ok(); vseg = vseg.NextSegment() {
		if vma := vseg.ValuePtr(); vma.mappable != nil && vma.private && vma.effectivePerms.Read && !vseg.mustFetch(vseg.Range()) {
			_, _, _ = mm.getPMAsLocked(ctx, vseg, vseg.Range(), hostarch.Read, false, false)
		}
	}
	if first := mm.pmas.FirstSegment(); first.Ok() {
		_ = mm.mapASLocked(ctx, first, hostarch.AddrRange{Start: first.Start(), End: mm.pmas.LastSegment().End()}, memmap.PlatformEffectDefault)
	}
}

// isSegment reports whether a mapping looks like part of a program or a library
// that is being loaded, or its first memory. Nearly every one of those is touched at once.
func isSegment(opts *memmap.MMapOpts) bool {
	const largestData = 64 << 10 // It is copied, so that it need not fault for the first write.
	if opts.Mappable == nil {
		return opts.Private && opts.Perms.Write && opts.Length <= largestData
	}
	return opts.Fixed && opts.Private && opts.Perms.Read && (!opts.Perms.Write || opts.Length <= largestData)
}

// prefaultAndUnlock maps one vma. An error is left for the fault to report.
//
// Preconditions: mm.mappingMu must be locked for writing.
func (mm *MemoryManager) prefaultAndUnlock(ctx context.Context, vseg vmaIterator, ar hostarch.AddrRange) {
	defer mm.mappingMu.Unlock()
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	if mm.as == nil {
		return
	}
	// A loader maps all of a library, and then each segment but the first over that.
	if head := vseg.PrevSegment(); head.Ok() && isHeadOf(head, vseg) {
		mm.prefaultRangeLocked(ctx, head, head.Range())
	}
	mm.prefaultRangeLocked(ctx, vseg, ar)
	if !vseg.ValuePtr().effectivePerms.Write {
		mm.postponeMappingsLocked() // The writable segment comes before any is touched.
	}
}

func isHeadOf(head, next vmaIterator) bool {
	vma := head.ValuePtr()
	return head.End() == next.Start() && vma.mappable == next.ValuePtr().mappable && vma.off == 0 &&
		vma.private && vma.effectivePerms == hostarch.Read
}

// prefaultRangeLocked maps no more than ar, since the next segment may replace what lies beyond.
func (mm *MemoryManager) prefaultRangeLocked(ctx context.Context, vseg vmaIterator, ar hostarch.AddrRange) {
	if vseg.mustFetch(ar) {
		return
	}
	access := hostarch.AccessType{Read: true, Write: vseg.ValuePtr().effectivePerms.Write}
	if pseg, _, err := mm.getPMAsLocked(ctx, vseg, ar, access, false, false); err == nil {
		_ = mm.mapASLocked(ctx, pseg, ar, memmap.PlatformEffectPopulate)
	}
}
