package mm

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// manyRuns is how many runs of data a process maps one by one. The host allows it 65,530 mappings.
const manyRuns = 16384

// isFrozenMemory reports whether a pma may have holes that must not be touched. A file's translation has none.
func (pseg pmaIterator) isFrozenMemory() bool {
	pma := pseg.ValuePtr()
	return pma.private && pma.file.(*pgalloc.MemoryFile).IsFrozenMemory(pma.off)
}

// runAt returns the addresses around one, within a part of a frozen pma, that are all data or all a hole.
func (mm *MemoryManager) runAt(pseg pmaIterator, addr hostarch.Addr, within hostarch.AddrRange) (_ hostarch.AddrRange, isData bool) {
	pages := pseg.fileRangeOf(within)
	run, isData := mm.mf.RunAt(pages.Start+uint64(addr-within.Start), pages)
	start := within.Start + hostarch.Addr(run.Start-pages.Start)
	return hostarch.AddrRange{Start: start, End: start + hostarch.Addr(run.Length())}, isData
}

// mustCopyLocked reports whether a fault on a page needs a copy even if it only reads.
func (mm *MemoryManager) mustCopyLocked(page hostarch.AddrRange) bool {
	pseg := mm.pmas.FindSegment(page.Start)
	if !pseg.Ok() || !pseg.isFrozenMemory() {
		return false
	}
	around := pseg.Range().Intersect(hugepageAligned(page))
	run, isData := mm.runAt(pseg, page.Start, around)
	if !isData {
		return true
	}
	if run == around {
		return false
	}
	mm.frozenCopies.runs++
	return mm.frozenCopies.runs > manyRuns
}

// mapFrozenLocked maps the first runs of data that lie in ar, each as far as it goes in within. The others come with their faults.
func (mm *MemoryManager) mapFrozenLocked(pseg pmaIterator, ar, within hostarch.AddrRange, perms hostarch.AccessType) error {
	const mostRuns = 16
	wanted := ar.Intersect(within)
	for mapped := 0; mapped < mostRuns && wanted.Start < wanted.End; {
		run, isData := mm.runAt(pseg, wanted.Start, within)
		wanted.Start = run.End
		if !isData {
			continue
		}
		if err := mm.as.MapFile(run.Start, mm.mf, pseg.fileRangeOf(run), perms, false /* precommit */); err != nil {
			return err
		}
		mapped++
	}
	return nil
}

// forgetRunsLocked lets a process that has mapped many runs begin again, so that it does not come to copy all that it reads after each save.
func (mm *MemoryManager) forgetRunsLocked() {
	if mm.frozenCopies.runs > manyRuns/4 {
		mm.unmapASLocked(mm.applicationAddrRange())
		mm.frozenCopies.runs = 0
	}
}

// copyRangeWithHoles is copyRange, but takes all of a large hole, which costs nothing and saves its other faults.
func (mm *MemoryManager) copyRangeWithHoles(pseg pmaIterator, ar, huge hostarch.AddrRange) hostarch.AddrRange {
	const largeHole = 64 << 10
	if !pseg.isFrozenMemory() {
		return mm.copyRange(pseg, ar, huge)
	}
	if mm.frozenCopies.runs > manyRuns {
		return huge
	}
	wanted := mm.copyRange(pseg, ar, huge)
	needed := ar.Intersect(pseg.Range())
	run, isData := mm.runAt(pseg, needed.Start, huge.Intersect(pseg.Range()))
	if !isData && run.Length() >= largeHole {
		return joinAddrRanges(wanted, run)
	}
	return wanted
}

// allocateCopy is Allocate for a copy of a part of a pma. Holes stay holes.
func (mm *MemoryManager) allocateCopy(pseg pmaIterator, ar hostarch.AddrRange, opts pgalloc.AllocOpts) (memmap.FileRange, error) {
	source := pseg.fileRangeOf(ar)
	if pseg.ValuePtr().private && mm.mf.HasFrozenHole(source) {
		return mm.mf.Unshare(source, opts.Kind, opts.MemCgID)
	}
	return mm.mf.Allocate(source.Length(), opts)
}
