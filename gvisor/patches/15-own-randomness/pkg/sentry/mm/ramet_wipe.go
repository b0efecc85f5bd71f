package mm

import (
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
)

// SetWipeOnFork implements MADV_WIPEONFORK and MADV_KEEPONFORK.
func (mm *MemoryManager) SetWipeOnFork(addr hostarch.Addr, length uint64, wipe bool) error {
	return mm.madviseMutateVMAs(hostarch.UntaggedUserAddr(addr), length, func(vseg vmaIterator) error {
		vma := vseg.ValuePtr()
		if wipe && (vma.mappable != nil || !vma.private) {
			return linuxerr.EINVAL
		}
		vma.wipeOnFork = wipe
		return nil
	})
}

// WipeAsForked drops the pages that a child of fork(2) would find zeroed.
func (mm *MemoryManager) WipeAsForked() {
	mm.mappingMu.RLock()
	defer mm.mappingMu.RUnlock()
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	for vseg := mm.vmas.FirstSegment(); vseg.Ok(); vseg = vseg.NextSegment() {
		if vseg.ValuePtr().wipeOnFork {
			mm.invalidateLocked(vseg.Range(), true /* private */, true /* shared */)
		}
	}
}
