package pgalloc

import (
	"errors"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A layered MemoryFile spreads its pages over several host files. Every file
// uses the MemoryFile's own offsets and is sparse elsewhere, so an offset never
// changes, and the rest of the kernel is saved as it is.
//
// New pages go to the live file. A save freezes that into a read-only layer,
// which any number of sandboxes then map, and goes on with an empty one. Whoever
// writes to a frozen page must copy it first.

// allPinned are the offsets of what cannot move to be written: the VDSO's
// parameters, System V shared memory and rings. They are copied into the saved state.
var allPinned = memmap.FileRange{End: 64 * chunkSize}

// Layer is a read-only host file.
type Layer struct {
	FD int
	// parkedBytes is guarded by MemoryFile.mu.
	parkedBytes uint64
}

// LiveFile is an empty host file, opened twice: the sentry cannot open anything itself.
type LiveFile struct {
	Writable, ReadOnly int
}

// layering is guarded by MemoryFile.mu, but for its atomics.
type layering struct {
	enabled      bool
	liveReadOnly int
	next         *LiveFile
	pinned       *os.File
	pinnedInUse  unfreeSet
	// spans ascend. A slice of them is never changed, so it can be read without the lock.
	spans atomic.Pointer[[]span]
	// filler is mapped, with no access, over addresses that are no longer used.
	filler int
	// brought are the layers that a saved state's spans refer to.
	brought []*Layer
	parked  map[uint64]*parkedBlock
	// moving are the layers whose pages have been copied into the live file, to leave with it.
	moving map[*Layer]bool
	// saved are the frozen pages with data that the last state refers to, until they are taken.
	saved []LayerSpan

	frozenBytes atomicbitops.Uint64 // committed and still referenced
	movedBytes  atomicbitops.Uint64 // in the live file, and counted as frozen
}

// NewLayeredMemoryFile returns an empty MemoryFile, which is then loaded from a state or given
// the spans of some layers. spare is a file that is never frozen. It holds the pinned pages,
// unless opts are a disk's: all of a disk's allocations must be copy-on-write.
func NewLayeredMemoryFile(live LiveFile, layers []int, spare *os.File, opts MemoryFileOpts) (*MemoryFile, error) {
	f, err := NewMemoryFile(os.NewFile(uintptr(live.Writable), "live layer"), opts)
	if err != nil {
		return nil, err
	}
	f.layers.enabled = true
	f.layers.liveReadOnly = live.ReadOnly
	f.layers.filler = int(spare.Fd())
	f.layers.parked = make(map[uint64]*parkedBlock)
	for _, fd := range layers {
		f.layers.brought = append(f.layers.brought, &Layer{FD: fd})
	}
	if opts.DiskBackedFile {
		return f, nil
	}
	if err := spare.Truncate(int64(allPinned.End)); err != nil {
		return nil, err
	}
	f.layers.pinned = spare
	f.layers.pinnedInUse.InsertRange(memmap.FileRange{Start: allPinned.End, End: ^uint64(0)}, unfreeInfo{})
	return f, f.addSpanLocked(span{FileRange: allPinned, role: pinnedPages})
}

// makeEmpty spares an empty file a truncation, after which ext4 would write it
// all out as soon as it is frozen.
func makeEmpty(file *os.File) error {
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return nil
	}
	return file.Truncate(0)
}

func (f *MemoryFile) growLiveFile(size uint64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(f.FD(), &stat); err != nil || uint64(stat.Size) >= size {
		return err
	}
	return unix.Ftruncate(f.FD(), int64(size))
}

// prepareAllocation reports whether the pages must be pinned.
func (f *MemoryFile) prepareAllocation(alloc *allocState) (pinned bool) {
	if f.opts.DisableMemoryAccounting {
		alloc.opts.MemCgID = 0 // Each command has its own, which would keep neighbours from merging.
	}
	return f.layers.enabled && !alloc.opts.CopyOnWrite
}

func (f *MemoryFile) allocatePinnedLocked(alloc *allocState) (memmap.FileRange, error) {
	gap := f.layers.pinnedInUse.FirstLargeEnoughGap(alloc.length)
	if f.layers.pinned == nil || !gap.Ok() {
		return memmap.FileRange{}, linuxerr.ENOMEM
	}
	if alloc.opts.Mode == AllocateAndCommit { // which would act on the live file
		alloc.opts.Mode = AllocateAndWritePopulate
	}
	fr := memmap.FileRange{Start: gap.Start(), End: gap.Start() + alloc.length}
	f.layers.pinnedInUse.Insert(gap, fr, unfreeInfo{})
	f.setRefsLocked(fr, 1)
	f.memAcct.InsertRange(fr, memAcctInfo{kind: alloc.opts.Kind, memCgID: alloc.opts.MemCgID, commitSeq: f.commitSeq})
	return fr, nil
}

func (f *MemoryFile) setRefsLocked(fr memmap.FileRange, refs uint64) {
	f.unfreeSmall.MutateFullRange(fr, func(seg unfreeIterator) bool {
		seg.ValuePtr().refs = refs
		return true
	})
}

// forgetLocked takes the place of the releaser for pages outside the live file.
func (f *MemoryFile) forgetLocked(role pageRole, fr memmap.FileRange) {
	f.memAcct.RemoveRangeWith(fr, func(seg memAcctIterator) {
		if info, length := seg.ValuePtr(), seg.Range().Length(); info.knownCommitted {
			f.knownCommittedBytes -= length
			if !f.opts.DisableMemoryAccounting {
				usage.MemoryAccounting.Dec(length, info.kind, info.memCgID)
			}
			if role == frozenPages {
				f.layers.frozenBytes.Add(-length)
			}
		}
	})
	if role == pinnedPages && punch(int(f.layers.pinned.Fd()), fr) == nil {
		f.layers.pinnedInUse.RemoveFullRange(fr)
	}
}

func punch(fd int, fr memmap.FileRange) error {
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(fr.Start), int64(fr.Length()))
}

// IsFrozen reports whether the allocated page at offset is in a read-only layer.
func (f *MemoryFile) IsFrozen(offset uint64) bool {
	return f.spanAt(offset).role == frozenPages
}

// WillFreeze reports whether the next save moves the allocated page at offset
// to another descriptor, so that it must not be mapped by then.
func (f *MemoryFile) WillFreeze(offset uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.willFreezeLocked(f.spanAt(offset))
}

func (f *MemoryFile) willFreezeLocked(s span) bool {
	return f.layers.enabled && (s.role == livePages || f.layers.moving[s.layer])
}

func (f *MemoryFile) fdAt(offset uint64) int { return f.fdOf(f.spanAt(offset)) }

func (f *MemoryFile) fdOf(s span) int {
	switch s.role {
	case frozenPages:
		return s.layer.FD
	case pinnedPages:
		return int(f.layers.pinned.Fd())
	}
	return f.FD()
}

// usageElsewhere is what f holds besides the live file, less what that holds twice.
func (f *MemoryFile) usageElsewhere() uint64 {
	var stat unix.Stat_t
	if f.layers.pinned != nil {
		_ = unix.Fstat(int(f.layers.pinned.Fd()), &stat)
	}
	return uint64(stat.Blocks*512) + f.layers.frozenBytes.Load() - f.layers.movedBytes.Load()
}

// committedLocked returns the parts of fr that are known to hold data.
func (f *MemoryFile) committedLocked(fr memmap.FileRange) (parts []memmap.FileRange) {
	f.memAcct.VisitRange(fr, func(seg memAcctIterator) bool {
		part := seg.Range().Intersect(fr)
		switch last := len(parts) - 1; {
		case !seg.ValuePtr().knownCommitted:
		case last >= 0 && parts[last].End == part.Start:
			parts[last].End = part.End
		default:
			parts = append(parts, part)
		}
		return true
	})
	return parts
}

// DataIn returns how much of some frozen pages has ever been touched.
func (f *MemoryFile) DataIn(frozen memmap.FileRange) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return totalLength(f.committedLocked(frozen))
}

func totalLength(ranges []memmap.FileRange) (total uint64) {
	for _, fr := range ranges {
		total += fr.Length()
	}
	return total
}

// Unshare returns new, writable pages with the content of frozen ones, on which
// the caller holds a reference. Pages that were never touched stay so.
func (f *MemoryFile) Unshare(frozen memmap.FileRange, kind usage.MemoryKind, memCgID uint32) (memmap.FileRange, error) {
	own, err := f.Allocate(frozen.Length(), AllocOpts{Kind: kind, MemCgID: memCgID, CopyOnWrite: true})
	if err != nil {
		return own, err
	}
	f.mu.Lock()
	parts := f.committedLocked(frozen)
	f.mu.Unlock()
	for _, part := range parts {
		if err := f.copyToLiveFile(part, own.Start+part.Start-frozen.Start); err != nil {
			f.DecRef(own)
			return memmap.FileRange{}, err
		}
	}
	return own, nil
}

func (f *MemoryFile) copyToLiveFile(source memmap.FileRange, target uint64) (err error) {
	f.forEachMappingSlice(source, func(data []byte) {
		if err == nil {
			err = f.WriteLive(data, target)
			target += uint64(len(data))
		}
	})
	return err
}

// WriteLive writes to allocated pages that are not frozen. A store to their mapping would meet a full disk with SIGBUS.
func (f *MemoryFile) WriteLive(data []byte, offset uint64) error {
	return transferAll(unix.Pwrite, f.FD(), data, offset)
}

// ReadPages reads allocated pages that have been written, and does not map them.
func (f *MemoryFile) ReadPages(data []byte, offset uint64) error {
	return transferAll(unix.Pread, f.fdAt(offset), data, offset)
}

func transferAll(transfer func(int, []byte, int64) (int, error), fd int, data []byte, offset uint64) error {
	for len(data) > 0 {
		n, err := transfer(fd, data, int64(offset))
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		}
		data = data[n:]
		offset += uint64(n)
	}
	return nil
}
