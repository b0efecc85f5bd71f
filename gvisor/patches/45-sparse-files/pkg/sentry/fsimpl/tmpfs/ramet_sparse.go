package tmpfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// pageCount is the number of a file's pages. It is not saved or stored, but counted when it is first needed.
// It is written under regularFile.dataMu.
type pageCount struct {
	// plusOne is zero until then.
	plusOne atomicbitops.Int64
}

func (c *pageCount) add(pages int64) {
	if c.plusOne.Load() != 0 {
		c.plusOne.Add(pages)
	}
}

// blocks returns the value of st_blocks.
func (rf *regularFile) blocks() uint64 {
	const blockSize = 512
	if rf.pages.plusOne.Load() == 0 {
		rf.dataMu.Lock()
		rf.pages.plusOne.Store(1 + int64(rf.data.Span()>>hostarch.PageShift))
		rf.dataMu.Unlock()
	}
	return uint64(rf.pages.plusOne.Load()-1) << hostarch.PageShift / blockSize
}

// seekDataOrHole returns the offset that SEEK_DATA or SEEK_HOLE finds.
func (rf *regularFile) seekDataOrHole(from int64, whence int32) (int64, error) {
	rf.dataMu.RLock()
	defer rf.dataMu.RUnlock()
	size := rf.size.RacyLoad()
	offset := uint64(from)
	if offset >= size {
		return 0, linuxerr.ENXIO
	}
	seg := rf.data.LowerBoundSegment(offset)
	if whence == linux.SEEK_DATA {
		if !seg.Ok() || seg.Start() >= size {
			return 0, linuxerr.ENXIO
		}
		return int64(max(offset, seg.Start())), nil
	}
	for ; seg.Ok() && seg.Start() <= offset; seg = seg.NextSegment() {
		offset = seg.End()
	}
	return int64(min(offset, size)), nil
}

// clearForAllocate makes a range read as zeros, if a mode of fallocate asks for that.
//
// Preconditions: rf.inode.mu must be locked.
func (rf *regularFile) clearForAllocate(mode, start, end uint64, memCgID uint32) error {
	if mode&(linux.FALLOC_FL_PUNCH_HOLE|linux.FALLOC_FL_ZERO_RANGE) == 0 {
		return nil
	}
	if err := rf.checkClearing(mode, start, end); err != nil {
		return err
	}
	defer rf.inode.touchCMtimeLocked()
	firstWhole := offsetPageEnd(int64(start))
	endOfWhole := hostarch.PageRoundDown(end)
	if firstWhole > endOfWhole {
		return rf.zeroWithinPage(start, end, memCgID)
	}
	if err := rf.zeroWithinPage(start, firstWhole, memCgID); err != nil {
		return err
	}
	if err := rf.zeroWithinPage(endOfWhole, end, memCgID); err != nil {
		return err
	}
	rf.dropPages(memmap.MappableRange{Start: firstWhole, End: endOfWhole})
	return nil
}

// checkClearing finds the reasons for which the call would fail, before any data is destroyed.
func (rf *regularFile) checkClearing(mode, start, end uint64) error {
	rf.dataMu.RLock()
	defer rf.dataMu.RUnlock()
	grows := mode&linux.FALLOC_FL_KEEP_SIZE == 0 && end > rf.size.RacyLoad()
	if rf.seals&linux.F_SEAL_WRITE != 0 || (grows && rf.seals&linux.F_SEAL_GROW != 0) {
		return linuxerr.EPERM
	}
	if mode&linux.FALLOC_FL_ZERO_RANGE == 0 {
		return nil
	}
	pages := pagesOf(start, end)
	missing := rf.data.PagesToFill(pages, pages)
	if !rf.inode.fs.accountPages(missing) {
		return linuxerr.ENOSPC
	}
	rf.inode.fs.unaccountPages(missing)
	return nil
}

// zeroWithinPage leaves a hole as it is.
func (rf *regularFile) zeroWithinPage(start, end uint64, memCgID uint32) error {
	if start == end {
		return nil
	}
	rf.beginWrite(start, end)
	defer rf.endWrite()
	rf.dataMu.Lock()
	defer rf.dataMu.Unlock()
	if err := rf.unshareLocked(pagesOf(start, end), memCgID); err != nil {
		return err
	}
	seg := rf.data.FindSegment(start)
	if !seg.Ok() {
		return nil
	}
	zeros := safemem.BlockSeqOf(safemem.BlockFromSafeSlice(make([]byte, end-start)))
	writer := regularFileReadWriter{file: rf}
	written, err := writer.writeToMF(seg.FileRangeOf(memmap.MappableRange{Start: start, End: end}), zeros)
	if err == nil && written < end-start {
		return linuxerr.ENOSPC
	}
	return err
}

// dropPages turns whole pages into a hole. A fault that has found one of them may have no reference on it yet.
// The invalidation waits for such a fault, so the pages are freed only after that.
func (rf *regularFile) dropPages(pages memmap.MappableRange) {
	if pages.Length() == 0 {
		return
	}
	removed := rf.removePages(pages)

	rf.mapsMu.Lock()
	rf.mappings.Invalidate(pages, memmap.InvalidateOpts{})
	rf.mapsMu.Unlock()

	fs := rf.inode.fs
	for _, each := range removed {
		fs.mf.DecRef(each)
		fs.unaccountPages(each.Length() >> hostarch.PageShift)
	}
}

// removePages takes pages out of the file, and gives their references to the caller.
func (rf *regularFile) removePages(pages memmap.MappableRange) []memmap.FileRange {
	rf.dataMu.Lock()
	defer rf.dataMu.Unlock()
	var removed []memmap.FileRange
	rf.data.RemoveRangeWith(pages, func(seg fsutil.FileRangeIterator) {
		removed = append(removed, seg.FileRange())
		rf.pages.add(-int64(seg.Range().Length() >> hostarch.PageShift))
	})
	return removed
}

// dropPagesBeyondEnd frees what FALLOC_FL_KEEP_SIZE has reserved, as a truncation to the present size does.
//
// Preconditions: rf.inode.mu must be locked.
func (rf *regularFile) dropPagesBeyondEnd() {
	beyond := memmap.MappableRange{Start: offsetPageEnd(int64(rf.size.RacyLoad()))}
	rf.dataMu.RLock()
	if last := rf.data.LastSegment(); last.Ok() {
		beyond.End = last.End()
	}
	rf.dataMu.RUnlock()
	if beyond.Start < beyond.End {
		rf.dropPages(beyond)
	}
}
