package mm

import (
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// prepareFreeze makes sure that mm neither maps nor will write the pages that a
// save is about to freeze. Private ones become copy-on-write, and the rest are
// asked for again when they are next touched.
func (mm *MemoryManager) prepareFreeze() { mm.prepareFreezeOf(nil) }

// prepareFreezeOf takes nil for all files.
func (mm *MemoryManager) prepareFreezeOf(only *pgalloc.MemoryFile) {
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	// Unmapping is a call to the stub, so neighbours go together. A large range
	// that is frozen already is kept, or each fork would cost as much as the first.
	const worthKeeping = 256 << 10
	var unmap hostarch.AddrRange
	var dropped *pendingFileDecRefs
	ranges := 0
	for pseg := mm.pmas.FirstSegment(); pseg.Ok(); {
		ranges++
		pma := pseg.ValuePtr()
		file, _ := pma.file.(*pgalloc.MemoryFile)
		if only != nil && file != only {
			file = nil
		}
		moves := file != nil && file.WillFreeze(pma.off)
		isImage := only == nil && file == nil && memmap.IsOrdinary(pma.file) // Such a pma cannot be saved.
		drop := isImage || (!pma.private && file != nil && (moves || file.IsFrozen(pma.off)))
		if moves || drop {
			unmap = joinAddrRanges(unmap, pseg.Range())
		} else if pseg.Range().Length() >= worthKeeping {
			mm.unmapASLocked(unmap)
			unmap = hostarch.AddrRange{}
		}
		if drop {
			mm.removeRSSLocked(pseg.Range())
			dropped = appendPendingFileDecRef(dropped, pma.file, pseg.fileRange())
			pseg = mm.pmas.Remove(pseg).NextSegment()
			continue
		}
		if moves {
			pma.needCOW, pma.effectivePerms.Write, pma.maxPerms.Write = true, false, false
			pma.internalMappings = safemem.BlockSeq{} // They would reach its holes.
		}
		pseg = pseg.NextSegment()
	}
	mm.unmapASLocked(unmap)
	mm.forgetRunsLocked()
	dropped.Cleanup()
	// A process that copies the same pages after each save scatters nothing further, and must not come to copy 2 MiB at a time.
	mm.frozenCopies.scattered = min(mm.frozenCopies.scattered, ranges)
}

// frozenCopies remembers how a process has been writing to its frozen pages, and to others that it must copy.
type frozenCopies struct {
	scattered int
	// runs counts the mappings that it has made of data between holes.
	runs int
	// recent has room for a few threads that each write their way through memory.
	recent [8]hostarch.AddrRange
}

// ManyProcesses is set if the last save had many. Most of those wake only for a timer, and then write a few bytes here and there.
var ManyProcesses atomic.Bool

// smallestCopy is 64 KiB, and 16 once a process has shown that it writes all over, as Python does.
// Among many processes, each first gets single pages.
func (mm *MemoryManager) smallestCopy(pseg pmaIterator) hostarch.Addr {
	const fewCopies, mostSinglePages = 64, 2048
	scattered := mm.frozenCopies.scattered
	if ManyProcesses.Load() && scattered < mostSinglePages && pseg.isFrozenMemory() {
		return hostarch.Addr(hostarch.PageSize)
	}
	if scattered > fewCopies {
		return 16 << 10
	}
	return 64 << 10
}

// copyRange returns how much to copy for a write to ar, which is in pseg.
//
// gVisor copies 2 MiB. That is slow, and would soon leave a fork with a copy of everything.
// So it takes more than smallestCopy only when a process writes its way through its
// memory, or has scattered so many copies that the host could run out of mappings.
func (mm *MemoryManager) copyRange(pseg pmaIterator, ar, huge hostarch.AddrRange) hostarch.AddrRange {
	const manyCopies = 12288
	copies := &mm.frozenCopies
	if copies.scattered > manyCopies {
		return huge
	}
	least := mm.smallestCopy(pseg)
	wanted := hostarch.AddrRange{Start: ar.Start &^ (least - 1), End: (ar.End + least - 1) &^ (least - 1)}
	for i := range copies.recent {
		if run := &copies.recent[i]; run.End == wanted.Start && ar.Start-wanted.Start < hostarch.Addr(hostarch.PageSize) {
			wanted.End += hostarch.Addr(run.Length()) &^ (least - 1)
			wanted = wanted.Intersect(huge)
			run.End = wanted.End
			return wanted
		}
	}
	copies.scattered++
	copies.recent[copies.scattered%len(copies.recent)] = wanted
	return wanted.Intersect(huge)
}

// Thaw gives a small process its own copy of its writable memory, which is much
// quicker than taking a fault for each part. It must not be running.
func (mm *MemoryManager) Thaw(ctx context.Context, mostBytes uint64) {
	mm.mappingMu.RLock()
	defer mm.mappingMu.RUnlock()
	mm.activeMu.Lock()
	defer mm.activeMu.Unlock()
	var data uint64
	for pseg := mm.pmas.FirstSegment(); pseg.Ok(); pseg = pseg.NextSegment() {
		if pseg.ValuePtr().private {
			if data += mm.mf.DataIn(pseg.fileRange()); data > mostBytes {
				return
			}
		}
	}
	for vseg := mm.vmas.FirstSegment(); vseg.Ok(); vseg = vseg.NextSegment() {
		vma := vseg.ValuePtr()
		for pseg := mm.pmas.LowerBoundSegment(vseg.Start()); vma.effectivePerms.Write && pseg.Ok() && pseg.Start() < vseg.End(); pseg = pseg.NextSegment() {
			if pma := pseg.ValuePtr(); !pma.private || !mm.mf.IsFrozen(pma.off) {
				continue
			}
			pseg = mm.pmas.Isolate(pseg, vseg.Range())
			own, err := mm.mf.Unshare(pseg.fileRange(), usage.Anonymous, pgalloc.MemoryCgroupIDFromContext(ctx))
			if err != nil {
				return
			}
			mm.mf.DecRef(pseg.fileRange())
			pma := pseg.ValuePtr()
			pma.off, pma.needCOW, pma.internalMappings = own.Start, false, safemem.BlockSeq{}
			pma.effectivePerms, pma.maxPerms = vma.effectivePerms, vma.maxPerms
		}
	}
}
