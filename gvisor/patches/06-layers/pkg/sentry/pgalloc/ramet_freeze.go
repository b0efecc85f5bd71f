package pgalloc

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// LayerUse is what a MemoryFile needs of one layer.
type LayerUse struct {
	*Layer
	Chunks []int
	// Data holds every byte that is needed. The rest of its pages read as zero.
	Data []memmap.FileRange
}

func (u *LayerUse) bytes() (total uint64) {
	for _, fr := range u.Data {
		total += fr.Length()
	}
	return total
}

// Layers describes the frozen part of f.
func (f *MemoryFile) Layers() []LayerUse {
	f.mu.Lock()
	defer f.mu.Unlock()
	var uses []LayerUse
	for i, chunk := range f.chunksLoad() {
		if chunk.role != frozenChunk {
			continue
		}
		u := slices.IndexFunc(uses, func(use LayerUse) bool { return use.Layer == chunk.layer })
		if u < 0 {
			u, uses = len(uses), append(uses, LayerUse{Layer: chunk.layer})
		}
		uses[u].Chunks = append(uses[u].Chunks, i)
		uses[u].Data = append(uses[u].Data, f.committedLocked(chunkRange(i, 1))...)
	}
	return uses
}

// AddLayer maps a layer into an f that has yet to be loaded. chunks must ascend.
func (f *MemoryFile) AddLayer(fd int, chunks []int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for layer := (&Layer{FD: fd}); len(chunks) > 0; {
		run := 1
		for run < len(chunks) && chunks[run] == chunks[0]+run {
			run++
		}
		if chunks[0] < 0 || chunks[0] > maxLayeredChunks-run {
			return fmt.Errorf("there is no chunk %d", chunks[0])
		}
		if err := f.mapChunksLocked(chunks[0], run, fd, chunkInfo{role: frozenChunk, layer: layer}); err != nil {
			return err
		}
		chunks = chunks[run:]
	}
	return nil
}

// Claim takes the first reference on frozen pages, in an f that is not loaded from a state.
func (f *MemoryFile) Claim(fr memmap.FileRange, kind usage.MemoryKind) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !fr.WellFormed() || fr.Length() == 0 || fr.End > f.TotalSize() || !f.memAcct.IsEmptyRange(fr) {
		return fmt.Errorf("pages %v are missing or taken", fr)
	}
	layer := f.chunkAt(fr.Start).layer
	for offset := fr.Start &^ chunkMask; offset < fr.End; offset += chunkSize {
		if layer == nil || f.chunkAt(offset).layer != layer {
			return fmt.Errorf("pages %v are not in one layer", fr)
		}
	}
	f.setRefsLocked(fr, 1)
	f.insertAccountLocked(fr, memAcctInfo{kind: kind, knownCommitted: true})
	return nil
}

func (f *MemoryFile) insertAccountLocked(fr memmap.FileRange, info memAcctInfo) {
	f.memAcct.InsertRange(fr, info)
	if info.knownCommitted {
		f.countCommittedLocked(fr, &info)
		if f.IsFrozen(fr.Start) {
			f.layers.frozenBytes.Add(fr.Length())
		}
	}
}

func (f *MemoryFile) countCommittedLocked(fr memmap.FileRange, info *memAcctInfo) {
	f.knownCommittedBytes += fr.Length()
	if !f.opts.DisableMemoryAccounting {
		usage.MemoryAccounting.Inc(fr.Length(), info.kind, info.memCgID)
	}
}

// Compaction keeps the layers few, and mostly in use.
const (
	mergeAt    = 8
	mostLayers = 24
	smallLayer = 4 << 20
	mostWaste  = 16 << 20
)

// PrepareFreeze readies f for one save, after which next is the live file. It
// first copies what is left of small or mostly dead layers into the present one.
// Tasks may run meanwhile. Call EndFreeze afterwards.
func (f *MemoryFile) PrepareFreeze(next LiveFile) {
	uses := f.Layers()
	slices.SortFunc(uses, func(a, b LayerUse) int { return cmp.Compare(a.bytes(), b.bytes()) })
	moving := make(map[*Layer]bool)
	var merged uint64
	for i, use := range uses {
		var stat unix.Stat_t
		_ = unix.Fstat(use.FD, &stat)
		size := use.bytes()
		wasteful := uint64(stat.Blocks*512) > size+max(size, mostWaste)
		// Merging only with its equals, a byte is copied a logarithmic number of times.
		crowded := len(uses)-i >= mostLayers || (len(uses) >= mergeAt && size <= max(merged, smallLayer))
		if (wasteful || crowded) && f.moveLayer(use) {
			moving[use.Layer] = true
			merged += size
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.layers.next, f.layers.moving = &next, moving
}

func (f *MemoryFile) moveLayer(use LayerUse) bool {
	f.mu.Lock()
	err := f.growLiveFile(chunkRange(use.Chunks[len(use.Chunks)-1], 1).End)
	f.mu.Unlock()
	for _, fr := range use.Data {
		// In steps, so that the memory limit is not misread meanwhile.
		for step := (memmap.FileRange{End: fr.Start}); err == nil && step.End < fr.End; {
			step = memmap.FileRange{Start: step.End, End: min(step.End+smallLayer, fr.End)}
			err = f.copyToLiveFile(step, step.Start)
			f.layers.movedBytes.Add(step.Length())
		}
	}
	if err != nil {
		for _, chunk := range use.Chunks {
			_ = punch(f.FD(), chunkRange(chunk, 1))
		}
	}
	return err == nil
}

// EndFreeze undoes what a failed save has left of PrepareFreeze.
func (f *MemoryFile) EndFreeze() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if next := f.layers.next; next != nil {
		_, _ = unix.Close(next.Writable), unix.Close(next.ReadOnly)
	}
	for i, chunk := range f.chunksLoad() {
		if f.layers.moving[chunk.layer] {
			_ = punch(f.FD(), chunkRange(i, 1))
		}
	}
	f.layers.next, f.layers.moving = nil, nil
	f.layers.movedBytes.Store(0)
}

// freezeLocked turns the live file into a layer, and lets go of every layer that is no longer used.
//
// Preconditions: No page for which WillFreeze is true is mapped by a task, or will be written.
func (f *MemoryFile) freezeLocked() error {
	if f.layers.next == nil {
		return errors.New("PrepareFreeze was not called")
	}
	for f.haveWaste {
		f.mu.Unlock()
		runtime.Gosched()
		f.mu.Lock()
	}
	chunks := slices.Clone(f.chunksLoad())
	for i, chunk := range chunks {
		if chunk.role == liveChunk {
			if err := f.findDataLocked(f.FD(), chunkRange(i, 1)); err != nil {
				return err
			}
		}
	}
	if err := unix.Dup3(f.layers.next.Writable, f.FD(), unix.O_CLOEXEC); err != nil {
		return err
	}
	layer := &Layer{FD: f.layers.liveReadOnly}
	unneeded := map[*Layer]bool{layer: true}
	for i := range chunks {
		chunk, fr := &chunks[i], chunkRange(i, 1)
		if chunk.role == unusedChunk || chunk.role == pinnedChunk {
			continue
		}
		if chunk.role == liveChunk {
			f.closeGapsLocked(fr)
			for _, part := range f.committedLocked(fr) {
				f.layers.frozenBytes.Add(part.Length())
			}
		} else {
			unneeded[chunk.layer] = true
		}
		var errno unix.Errno
		if f.memAcct.IsEmptyRange(fr) {
			_, _, errno = unix.Syscall(unix.SYS_MUNMAP, chunk.mapping, chunkSize, 0)
			*chunk = chunkInfo{role: unusedChunk}
		} else if f.willFreezeLocked(chunk) {
			_, _, errno = unix.Syscall6(unix.SYS_MMAP, chunk.mapping, chunkSize, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED, uintptr(layer.FD), uintptr(fr.Start))
			chunk.role, chunk.layer = frozenChunk, layer
		}
		if errno != 0 {
			panic(fmt.Sprintf("chunk %d cannot be mapped again: %v", i, errno))
		}
	}
	f.chunks.Store(&chunks)
	for _, chunk := range chunks {
		delete(unneeded, chunk.layer)
	}
	for dead := range unneeded {
		_ = unix.Close(dead.FD)
	}
	_ = unix.Close(f.layers.next.Writable)
	f.layers.liveReadOnly, f.layers.next, f.layers.moving = f.layers.next.ReadOnly, nil, nil
	f.layers.movedBytes.Store(0)
	return nil
}

// closeGapsLocked makes the free pages of fr impossible to allocate.
func (f *MemoryFile) closeGapsLocked(fr memmap.FileRange) {
	for gap := f.unfreeSmall.LowerBoundGap(fr.Start); gap.Ok() && gap.Start() < fr.End; {
		if free := gap.Range().Intersect(fr); free.Length() > 0 {
			gap = f.unfreeSmall.Insert(gap, free, unfreeInfo{}).NextGap()
		} else {
			gap = gap.NextGap()
		}
	}
}

// findDataLocked marks the allocated pages of fr that hold data as committed.
// On a disk that is all of them: not every file system is right about its holes.
func (f *MemoryFile) findDataLocked(fd int, fr memmap.FileRange) error {
	for fr.Length() > 0 {
		data := fr
		if !f.opts.DiskBackedFile {
			start, err := unix.Seek(fd, int64(fr.Start), unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) || (err == nil && uint64(start) >= fr.End) {
				return nil
			}
			end, holeErr := unix.Seek(fd, start, unix.SEEK_HOLE)
			if err != nil || holeErr != nil {
				return cmp.Or(err, holeErr)
			}
			data = memmap.FileRange{Start: uint64(start), End: min(uint64(end), fr.End)}
		}
		f.memAcct.MutateRange(data, func(seg memAcctIterator) bool {
			if info := seg.ValuePtr(); !info.knownCommitted {
				info.knownCommitted, info.commitSeq = true, 0
				f.countCommittedLocked(seg.Range(), info)
			}
			return true
		})
		fr.Start = data.End
	}
	return nil
}
