package pgalloc

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// freezeLocked turns the live file into a layer, and lets go of every layer that is no longer used.
//
// Preconditions: No page for which WillFreeze is true is mapped by a task, or will be written.
func (f *MemoryFile) freezeLocked() error {
	if f.layers.next == nil {
		return errors.New("PrepareFreeze was not called")
	}
	for f.releaseKeptLocked(); f.haveWaste; f.releaseKeptLocked() {
		f.mu.Unlock()
		runtime.Gosched()
		f.mu.Lock()
	}
	before := f.spans()
	for _, s := range before {
		if s.role != livePages {
			continue
		}
		if err := f.findDataLocked(f.FD(), s.FileRange); err != nil {
			return err
		}
	}
	if err := unix.Dup3(f.layers.next.Writable, f.FD(), unix.O_CLOEXEC); err != nil {
		return err
	}
	// Nothing can be undone from here on.
	layer := &Layer{FD: f.layers.liveReadOnly}
	for _, s := range before {
		if s.role == livePages {
			f.closeLiveSpanLocked(s.FileRange, layer)
		}
	}
	for moved := range f.layers.moving {
		layer.parkedBytes += moved.parkedBytes
	}
	after := f.spansAfterFreezeLocked(layer)
	if err := f.remapLocked(before, after); err != nil {
		panic(fmt.Sprintf("frozen pages cannot be mapped again: %v", err))
	}
	unneeded := map[*Layer]bool{layer: true}
	for _, s := range before {
		if s.role == frozenPages {
			unneeded[s.layer] = true
		}
	}
	for _, s := range after {
		delete(unneeded, s.layer)
	}
	for dead := range unneeded {
		_ = unix.Close(dead.FD)
	}
	_ = unix.Close(f.layers.next.Writable)
	f.layers.liveReadOnly = f.layers.next.ReadOnly
	f.layers.next, f.layers.moving = nil, nil
	f.layers.movedBytes.Store(0)
	return nil
}

// closeLiveSpanLocked has the allocator treat a span's pages as those of a layer.
func (f *MemoryFile) closeLiveSpanLocked(fr memmap.FileRange, layer *Layer) {
	f.closeGapsLocked(fr)
	f.layers.frozenBytes.Add(totalLength(f.committedLocked(fr)))
	for _, parked := range f.parkedRunsLocked(fr) {
		f.parkFrozenLocked(parked, layer)
	}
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
