package mm

// MemoryTouched is the part of MemoryHeld that held data at the last scan.
func (mm *MemoryManager) MemoryTouched() uint64 {
	mm.activeMu.RLock()
	defer mm.activeMu.RUnlock()
	var touched uint64
	for pseg := mm.pmas.FirstSegment(); pseg.Ok(); pseg = pseg.NextSegment() {
		if pseg.ValuePtr().file == mm.mf {
			touched += mm.mf.DataIn(pseg.fileRange())
		}
	}
	return touched
}
