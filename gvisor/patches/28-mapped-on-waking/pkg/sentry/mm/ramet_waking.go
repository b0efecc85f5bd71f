package mm

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// mostMappedOnWaking bounds both vmas and pmas. A mapping costs an eighth of the fault that it may save.
const mostMappedOnWaking = 512

// MapOnWaking has the next fault of a restored process map all that it can.
func (mm *MemoryManager) MapOnWaking() { mm.mapsOnWaking.Store(true) }

// wake leaves any error to the fault that needs the page.
func (mm *MemoryManager) wake(ctx context.Context) {
	if !mm.mapsOnWaking.Load() || !mm.mapsOnWaking.Swap(false) {
		return
	}
	mm.mappingMu.RLock()
	defer mm.mappingMu.RUnlock()
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	if mm.hasManyMappingsLocked() {
		return
	}
	mm.translateImageFilesLocked(ctx)
	if first := mm.pmas.FirstSegment(); first.Ok() && !mm.hasManyMappingsLocked() {
		all := hostarch.AddrRange{Start: first.Start(), End: mm.pmas.LastSegment().End()}
		_ = mm.mapASLocked(ctx, first, all, memmap.PlatformEffectDefault)
	}
}

// translateImageFilesLocked has a budget, because each page of a hole in a file becomes a pma.
func (mm *MemoryManager) translateImageFilesLocked(ctx context.Context) {
	budget := hostarch.Addr(128 << 20)
	for vseg := mm.vmas.FirstSegment(); vseg.Ok(); vseg = vseg.NextSegment() {
		vma := vseg.ValuePtr()
		length := vseg.Range().Length()
		if !vma.private || !vma.effectivePerms.Read || length > budget || !memmap.IsInImage(vma.mappable) || vseg.mustFetch(vseg.Range()) {
			continue
		}
		budget -= length
		_, _, _ = mm.getPMAsLocked(ctx, vseg, vseg.Range(), hostarch.Read, false, false)
	}
}

func (mm *MemoryManager) hasManyMappingsLocked() bool {
	vseg := mm.vmas.FirstSegment()
	pseg := mm.pmas.FirstSegment()
	for range mostMappedOnWaking {
		if vseg.Ok() {
			vseg = vseg.NextSegment()
		}
		if pseg.Ok() {
			pseg = pseg.NextSegment()
		}
	}
	return vseg.Ok() || pseg.Ok()
}
