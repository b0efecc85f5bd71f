package pgalloc

import (
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// IsFrozenMemory reports whether the allocated page at offset is in a layer whose holes must not be touched.
// On a disk, a read of a hole takes only page cache.
func (f *MemoryFile) IsFrozenMemory(offset uint64) bool {
	return !f.opts.DiskBackedFile && f.IsFrozen(offset)
}

// RunAt returns the longest range around an offset, within some frozen pages, that is all data or all a hole.
func (f *MemoryFile) RunAt(offset uint64, within memmap.FileRange) (run memmap.FileRange, isData bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	seg := f.memAcct.FindSegment(offset)
	run, isData = seg.Range(), seg.ValuePtr().knownCommitted
	for next := seg; run.End < within.End; run.End = next.End() {
		next = next.NextSegment()
		if next.ValuePtr().knownCommitted != isData {
			break
		}
	}
	for previous := seg; run.Start > within.Start; run.Start = previous.Start() {
		previous = previous.PrevSegment()
		if previous.ValuePtr().knownCommitted != isData {
			break
		}
	}
	return run.Intersect(within), isData
}

// HasFrozenHole reports whether some allocated pages are frozen memory, and not all data.
func (f *MemoryFile) HasFrozenHole(fr memmap.FileRange) bool {
	if !f.IsFrozenMemory(fr.Start) {
		return false
	}
	run, isData := f.RunAt(fr.Start, fr)
	return !isData || run != fr
}

// zeros is only read, so it takes no memory.
var zeros [2 << 20]byte

// mapAroundHoles is MapInternal for reading frozen memory.
func (f *MemoryFile) mapAroundHoles(fr memmap.FileRange) safemem.BlockSeq {
	var blocks []safemem.Block
	add := func(data []byte) { blocks = append(blocks, safemem.BlockFromSafeSlice(data)) }
	for fr.Length() > 0 {
		run, isData := f.RunAt(fr.Start, fr)
		if isData {
			f.forEachMappingSlice(run, add)
		}
		for at := run.Start; !isData && at < run.End; at += uint64(len(zeros)) {
			add(zeros[:min(run.End-at, uint64(len(zeros)))])
		}
		fr.Start = run.End
	}
	return safemem.BlockSeqFromSlice(blocks)
}
