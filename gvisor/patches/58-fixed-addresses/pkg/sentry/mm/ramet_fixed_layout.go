package mm

import "gvisor.dev/gvisor/pkg/hostarch"

// FixLayout takes the random offsets out of the layout, and returns the address
// for a position-independent program. Nothing may have been mapped yet.
func (mm *MemoryManager) FixLayout() hostarch.Addr {
	mm.layout.RemoveRandomness()
	return mm.layout.FixedPIELoadAddress()
}
