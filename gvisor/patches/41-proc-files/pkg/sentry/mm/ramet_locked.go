package mm

import "gvisor.dev/gvisor/pkg/sentry/memmap"

// LockedSize returns how many bytes the program has locked. Systrap's own table is locked too, and does not count.
func (mm *MemoryManager) LockedSize() (locked uint64) {
	mm.mappingMu.RLock()
	defer mm.mappingMu.RUnlock()
	for vseg := mm.vmas.FirstSegment(); vseg.Ok(); vseg = vseg.NextSegment() {
		if vma := vseg.ValuePtr(); vma.mlockMode != memmap.MLockNone && vma.name != "[usertrap]" {
			locked += uint64(vseg.Range().Length())
		}
	}
	return locked
}
