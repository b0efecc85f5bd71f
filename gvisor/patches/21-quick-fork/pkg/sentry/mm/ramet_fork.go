package mm

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// forkBudget is what one fork may still do ahead of the faults that would ask for it.
type forkBudget struct {
	copyBytes hostarch.Addr
	fileRuns  int
}

const (
	largestForkCopy = 256 << 10
	mostForkCopies  = 1 << 20
	// mostMappedAhead bounds the pmas that a child is given. Each costs a fifth of a fault.
	mostMappedAhead = 96
)

func (mm *MemoryManager) countPMAsLocked() (count int) {
	for pseg := mm.pmas.FirstSegment(); pseg.Ok(); pseg = pseg.NextSegment() {
		count++
	}
	return count
}

func (mm *MemoryManager) newForkBudget() forkBudget {
	// A parent that copies the same pages after each fork scatters nothing further.
	mm.frozenCopies.scattered = min(mm.frozenCopies.scattered, mm.countPMAsLocked())
	budget := forkBudget{fileRuns: mostMappedAhead / 2}
	// Another thread could write during the copying, and the child would get a state that the parent never had.
	if mm.users.Load() == 1 {
		budget.copyBytes = mostForkCopies
	}
	return budget
}

// takeCopy reports whether the child gets its own copy of a private pma at once.
// The parent then keeps its mapping, and neither faults on its next write.
func (b *forkBudget) takeCopy(pseg pmaIterator) bool {
	length := pseg.Range().Length()
	if !pseg.ValuePtr().effectivePerms.Write || length > min(largestForkCopy, b.copyBytes) {
		return false
	}
	b.copyBytes -= length
	return true
}

// shareFileRunLocked gives the child a pma of a file that the parent only reads, such as a program's text.
// Fork replays the invalidations that the child has missed.
func (mm *MemoryManager) shareFileRunLocked(child *MemoryManager, pseg pmaIterator, gap pmaGapIterator, budget *forkBudget, memCgID uint32) pmaGapIterator {
	shared := pseg.Value()
	if budget.fileRuns == 0 || shared.maxPerms.Write || !memmap.IsOrdinary(shared.file) {
		return gap
	}
	vseg := child.vmas.FindSegment(pseg.Start())
	if !vseg.Ok() || !vseg.Range().IsSupersetOf(pseg.Range()) || !isPartOfProgram(vseg) {
		return gap
	}
	budget.fileRuns--
	shared.internalMappings = safemem.BlockSeq{}
	shared.file.IncRef(pseg.fileRange(), memCgID)
	child.addRSSLocked(pseg.Range())
	return child.pmas.Insert(gap, pseg.Range(), shared).NextGap()
}

// isPartOfProgram reports whether the next vma maps the same file, as the segments of a program or a library do.
// A child seldom touches the other files, such as a locale's.
func isPartOfProgram(vseg vmaIterator) bool {
	next := vseg.NextSegment()
	return next.Ok() && next.ValuePtr().mappable == vseg.ValuePtr().mappable
}

// mapChildLocked queues a new process's mappings. Its first handover sends them.
func (mm *MemoryManager) mapChildLocked() {
	pseg := mm.pmas.FirstSegment()
	for range mostMappedAhead {
		if !pseg.Ok() {
			return
		}
		if !pseg.isFrozenMemory() {
			mm.mapAheadLocked(pseg, pseg.Range())
		}
		if pseg.ValuePtr().effectivePerms.Write { // Only its own copies are.
			mm.populateLocked(pseg.Range())
		}
		pseg = pseg.NextSegment()
	}
}
