package pgalloc

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A layered MemoryFile spreads its chunks over several host files. Every file
// uses the MemoryFile's own offsets and is sparse elsewhere, so an offset never
// changes, and the rest of the kernel is saved as it is.
//
// New pages go to the live file. A save freezes that into a read-only layer,
// which any number of sandboxes then map, and goes on with an empty one. Whoever
// writes to a frozen page must copy it first.
type chunkRole uint8

const (
	liveChunk chunkRole = iota
	unusedChunk
	frozenChunk
	// Pinned chunks hold what cannot move to be written: the VDSO's parameters,
	// System V shared memory and rings. They are copied into the saved state.
	pinnedChunk
)

const (
	pinnedChunks = 64
	// Common file systems take files of up to 16 TiB.
	maxLayeredChunks = 16<<10 - 1
)

// Layer is a read-only host file.
type Layer struct {
	FD int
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
	// moving are the layers whose pages have been copied into the live file, to leave with it.
	moving map[*Layer]bool

	frozenBytes atomicbitops.Uint64 // committed and still referenced
	movedBytes  atomicbitops.Uint64 // in the live file, and counted as frozen
}

// NewLayeredMemoryFile returns an empty, layered MemoryFile. Without a file for
// pinned pages, all its allocations must be copy-on-write.
func NewLayeredMemoryFile(live LiveFile, pinned *os.File, opts MemoryFileOpts) (*MemoryFile, error) {
	f, err := NewMemoryFile(os.NewFile(uintptr(live.Writable), "live layer"), opts)
	if err != nil {
		return nil, err
	}
	f.layers.enabled, f.layers.liveReadOnly, f.layers.pinned = true, live.ReadOnly, pinned
	if pinned == nil {
		return f, nil
	}
	if err := pinned.Truncate(pinnedChunks * chunkSize); err != nil {
		return nil, err
	}
	f.layers.pinnedInUse.InsertRange(memmap.FileRange{Start: pinnedChunks*chunkSize - uint64(hostarch.PageSize), End: ^uint64(0)}, unfreeInfo{})
	return f, f.mapChunksLocked(0, pinnedChunks, int(pinned.Fd()), chunkInfo{role: pinnedChunk})
}

// makeEmpty spares an empty file a truncation, after which ext4 would write it
// all out as soon as it is frozen.
func makeEmpty(file *os.File) error {
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return nil
	}
	return file.Truncate(0)
}

func chunkRange(first, count int) memmap.FileRange {
	return memmap.FileRange{Start: uint64(first) * chunkSize, End: uint64(first+count) * chunkSize}
}

// mapChunksLocked puts a run of unused chunks to use.
func (f *MemoryFile) mapChunksLocked(first, count, fd int, info chunkInfo) error {
	chunks := slices.Clone(f.chunksLoad())
	for len(chunks) < first+count {
		chunks = append(chunks, chunkInfo{role: unusedChunk})
	}
	if i := slices.IndexFunc(chunks[first:first+count], func(c chunkInfo) bool { return c.role != unusedChunk }); i >= 0 {
		return fmt.Errorf("chunk %d is in two layers", first+i)
	}
	protection := unix.PROT_READ | unix.PROT_WRITE
	if info.role == frozenChunk {
		protection = unix.PROT_READ
	}
	fr := chunkRange(first, count)
	mapping, _, errno := unix.Syscall6(unix.SYS_MMAP, 0, uintptr(fr.Length()), uintptr(protection), unix.MAP_SHARED, uintptr(fd), uintptr(fr.Start))
	if errno != 0 {
		return errno
	}
	for i := range count {
		info.mapping = mapping + uintptr(i)*chunkSize
		chunks[first+i] = info
	}
	f.chunks.Store(&chunks)
	return nil
}

// extendLiveLocked makes room for an allocation.
func (f *MemoryFile) extendLiveLocked(length uint64) error {
	// A run's first and last page stay empty, so that no range of pages lies in two files.
	guard := uint64(hostarch.PageSize)
	if length > maxLayeredChunks*chunkSize {
		return linuxerr.ENOMEM
	}
	chunks, count := f.chunksLoad(), int((length+2*guard+chunkMask)/chunkSize)
	first := 0
	for i := 0; i < len(chunks) && i < first+count; i++ {
		if chunks[i].role != unusedChunk {
			first = i + 1
		}
	}
	if first+count > maxLayeredChunks {
		return linuxerr.ENOMEM
	}
	fr := chunkRange(first, count)
	if err := f.growLiveFile(fr.End); err != nil {
		return err
	}
	if err := f.mapChunksLocked(first, count, f.FD(), chunkInfo{role: liveChunk}); err != nil {
		return err
	}
	f.unfreeSmall.RemoveFullRange(memmap.FileRange{Start: fr.Start + guard, End: fr.End - guard})
	return nil
}

func (f *MemoryFile) growLiveFile(size uint64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(f.FD(), &stat); err != nil || uint64(stat.Size) >= size {
		return err
	}
	return unix.Ftruncate(f.FD(), int64(size))
}

func (f *MemoryFile) needsPinning(alloc *allocState) bool {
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
func (f *MemoryFile) forgetLocked(role chunkRole, fr memmap.FileRange) {
	f.memAcct.RemoveRangeWith(fr, func(seg memAcctIterator) {
		if info, length := seg.ValuePtr(), seg.Range().Length(); info.knownCommitted {
			f.knownCommittedBytes -= length
			if !f.opts.DisableMemoryAccounting {
				usage.MemoryAccounting.Dec(length, info.kind, info.memCgID)
			}
			if role == frozenChunk {
				f.layers.frozenBytes.Add(-length)
			}
		}
	})
	if role == pinnedChunk && punch(int(f.layers.pinned.Fd()), fr) == nil {
		f.layers.pinnedInUse.RemoveFullRange(fr)
	}
}

func punch(fd int, fr memmap.FileRange) error {
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(fr.Start), int64(fr.Length()))
}

func (f *MemoryFile) chunkAt(offset uint64) *chunkInfo {
	return &f.chunksLoad()[offset/chunkSize]
}

// IsFrozen reports whether the allocated page at offset is in a read-only layer.
func (f *MemoryFile) IsFrozen(offset uint64) bool {
	return f.chunkAt(offset).role == frozenChunk
}

// WillFreeze reports whether the next save moves the allocated page at offset
// to another descriptor, so that it must not be mapped by then.
func (f *MemoryFile) WillFreeze(offset uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.willFreezeLocked(f.chunkAt(offset))
}

func (f *MemoryFile) willFreezeLocked(chunk *chunkInfo) bool {
	return f.layers.enabled && (chunk.role == liveChunk || f.layers.moving[chunk.layer])
}

func (f *MemoryFile) fdAt(offset uint64) int {
	switch chunk := f.chunkAt(offset); chunk.role {
	case frozenChunk:
		return chunk.layer.FD
	case pinnedChunk:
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
	return (&LayerUse{Data: f.committedLocked(frozen)}).bytes()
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

// copyToLiveFile writes, where a store to a mapping would meet a full disk with SIGBUS.
func (f *MemoryFile) copyToLiveFile(source memmap.FileRange, target uint64) (err error) {
	f.forEachMappingSlice(source, func(data []byte) {
		for len(data) > 0 && err == nil {
			var n int
			if n, err = unix.Pwrite(f.FD(), data, int64(target)); err == nil {
				data, target = data[n:], target+uint64(n)
			} else if errors.Is(err, unix.EINTR) {
				err = nil
			}
		}
	})
	return err
}
