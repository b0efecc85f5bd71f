package mm

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// batchedSpace is what systrap's address spaces can do besides platform.AddressSpace.
type batchedSpace interface {
	UnmapSoon(ar hostarch.AddrRange)
	FinishUnmapping()
	Populate(ar hostarch.AddrRange)
	Postpone()
}

// unmapSoonLocked must be followed by finishUnmappingLocked, before
// mm.activeMu is unlocked and before any of the pages loses a reference.
func (mm *MemoryManager) unmapSoonLocked(ar hostarch.AddrRange) {
	if mm.as != nil {
		mm.as.(batchedSpace).UnmapSoon(ar.Intersect(mm.applicationAddrRange()))
	}
}

func (mm *MemoryManager) finishUnmappingLocked() {
	if mm.as != nil {
		mm.as.(batchedSpace).FinishUnmapping()
	}
}

// populateLocked fills the page tables of what has just been mapped in ar. That commits pages which were not.
func (mm *MemoryManager) populateLocked(ar hostarch.AddrRange) {
	if mm.as != nil {
		mm.as.(batchedSpace).Populate(ar)
	}
}

// postponeMappingsLocked lets the queued mappings wait for the next one, or for a fault.
func (mm *MemoryManager) postponeMappingsLocked() {
	mm.as.(batchedSpace).Postpone()
}

// mapNewPagesLocked maps pages that have just been allocated for ar, which saves their first fault.
func (mm *MemoryManager) mapNewPagesLocked(ar hostarch.AddrRange, pages memmap.FileRange, perms hostarch.AccessType) {
	if mm.as != nil && perms.Any() {
		_ = mm.as.MapFile(ar.Start, mm.mf, pages, perms, false /* precommit */) // A fault would meet the error again.
	}
}

// mapCopyLocked puts a copy in the place of pseg's pages. It needs finishUnmappingLocked.
func (mm *MemoryManager) mapCopyLocked(pseg pmaIterator, copied memmap.FileRange, perms hostarch.AccessType) {
	keepsHoles := pseg.ValuePtr().private && mm.mf.HasFrozenHole(pseg.fileRange())
	mm.unmapSoonLocked(pseg.Range())
	mm.mapNewPagesLocked(pseg.Range(), copied, perms)
	if !keepsHoles {
		mm.populateLocked(pseg.Range())
	}
}

// finishProtectingLocked maps the first pmas of ar with their new permissions, in the round trip that takes the old ones away.
func (mm *MemoryManager) finishProtectingLocked(ar hostarch.AddrRange) {
	const mostPMAs, mostPopulated = 8, 64 << 10
	defer mm.finishUnmappingLocked()
	pseg := mm.pmas.LowerBoundSegment(ar.Start)
	for range mostPMAs {
		if !pseg.Ok() || pseg.Start() >= ar.End {
			break
		}
		mm.mapAheadLocked(pseg, ar)
		pseg = pseg.NextSegment()
	}
	if ar.Length() <= mostPopulated {
		mm.populateLocked(ar)
	}
}

// mapAheadLocked maps the part of a pma that lies in ar, unless that is a device's. An error is left for the fault.
func (mm *MemoryManager) mapAheadLocked(pseg pmaIterator, ar hostarch.AddrRange) {
	if mm.as != nil && memmap.IsOrdinary(pseg.ValuePtr().file) {
		_ = mm.mapASLocked(context.Background(), pseg, ar.Intersect(pseg.Range()), memmap.PlatformEffectPopulate)
	}
}
