package arch

import "gvisor.dev/gvisor/pkg/hostarch"

// RemoveRandomness undoes the offset that NewMmapLayout has given to both bases.
func (m *MmapLayout) RemoveRandomness() {
	offset := m.BottomUpBase - (m.MaxAddr / 3).RoundDown()
	m.BottomUpBase -= offset
	m.TopDownBase += offset
	m.MaxStackRand = 1 // The stack's offset is drawn from below this, and 0 would panic.
}

// FixedPIELoadAddress is PIELoadAddress without its random offset.
func (m *MmapLayout) FixedPIELoadAddress() hostarch.Addr {
	if preferredPIELoadAddr+hostarch.Addr(maxMmapRand64) > m.MaxAddr {
		return m.TopDownBase / 3 * 2
	}
	return preferredPIELoadAddr
}
