package tmpfs

import (
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// A file's pages may be frozen in a layer, and must then be copied before they
// are written. A process that maps the old page would miss the write, and
// Translate runs under a lock that keeps it from invalidating any. So frozen
// pages are mapped only while nothing can write to the file:
//
//   - The first writable mapping drops all the file's translations. While there
//     is one, a frozen page is copied when it is first touched.
//   - A write or a truncation does the same for its range, while it lasts.
//
// frozenState is guarded by regularFile.dataMu. It is not saved, since a save
// drops the translations anyway.
type frozenState struct {
	mapped  bool // some translation may be of a frozen page
	writing bool
}

// dropFrozenMappingsLocked follows the addition of a mapping.
//
// Preconditions: rf.mapsMu must be locked, and rf.dataMu not.
func (rf *regularFile) dropFrozenMappingsLocked() {
	if rf.writableMappingPages == 0 {
		return
	}
	rf.dataMu.Lock()
	mapped := rf.frozen.mapped
	rf.frozen.mapped = false
	rf.dataMu.Unlock()
	if mapped {
		rf.mappings.InvalidateAll(memmap.InvalidateOpts{})
	}
}

// beginWrite must be followed by endWrite.
//
// Preconditions: rf.inode.mu must be locked, and no lock after it.
func (rf *regularFile) beginWrite(start, end uint64) {
	rf.dataMu.Lock()
	mapped := rf.frozen.mapped
	rf.frozen.writing = true
	rf.dataMu.Unlock()
	// A first writable mapping may have cleared the flag, and still be at work.
	rf.mapsMu.Lock()
	defer rf.mapsMu.Unlock()
	if mapped && start < end {
		rf.mappings.Invalidate(pagesOf(start, end), memmap.InvalidateOpts{})
	}
}

func (rf *regularFile) endWrite() {
	rf.dataMu.Lock()
	defer rf.dataMu.Unlock()
	rf.frozen.writing = false
}

func pagesOf(start, end uint64) memmap.MappableRange {
	pageEnd, _ := hostarch.PageRoundUp(end)
	return memmap.MappableRange{Start: hostarch.PageRoundDown(start), End: pageEnd}
}

// unshareLastPage readies the page whose end a truncation clears. endWrite must follow.
func (rf *regularFile) unshareLastPage(newSize uint64) error {
	page := pagesOf(newSize, newSize)
	rf.beginWrite(page.Start, page.End)
	rf.dataMu.Lock()
	defer rf.dataMu.Unlock()
	return rf.unshareLocked(page, 0)
}

// unshareLocked replaces the frozen pages of mr with copies.
func (rf *regularFile) unshareLocked(mr memmap.MappableRange, memCgID uint32) error {
	mf := rf.inode.fs.mf
	for seg := rf.data.LowerBoundSegment(mr.Start); mr.Length() > 0 && seg.Ok() && seg.Start() < mr.End; seg = seg.NextSegment() {
		if !mf.IsFrozen(seg.Value()) {
			continue
		}
		own, err := mf.Unshare(seg.FileRangeOf(seg.Range().Intersect(mr)), rf.memoryUsageKind, memCgID)
		if err != nil {
			return err
		}
		seg = rf.data.Isolate(seg, mr)
		mf.DecRef(seg.FileRange())
		seg.SetValue(own.Start)
		seg = rf.data.Unisolate(seg)
	}
	return nil
}

// prepareTranslationLocked copies the pages that may not be mapped frozen.
func (rf *regularFile) prepareTranslationLocked(required, around memmap.MappableRange, at hostarch.AccessType, memCgID uint32) error {
	switch {
	case atomic.LoadUint64(&rf.writableMappingPages) > 0: // It rises only under dataMu.
		return rf.unshareLocked(around, memCgID)
	case at.Write || rf.frozen.writing:
		return rf.unshareLocked(required, memCgID)
	}
	return nil
}

// accessLocked returns how the page at an offset of the MemoryFile may be mapped.
func (rf *regularFile) accessLocked(offset uint64) hostarch.AccessType {
	if !rf.inode.fs.mf.IsFrozen(offset) {
		return hostarch.AnyAccess
	}
	rf.frozen.mapped = true
	return hostarch.ReadExecute
}
