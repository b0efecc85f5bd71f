package pgalloc

import (
	"bytes"
	"fmt"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A page is parked while only a record on the disk refers to it. The allocator's
// sets are saved whole, so they must not grow with the number of files: they
// forget a parked page when it is frozen, and a bitmap keeps it instead. That lies
// in pages of the same file, so a save writes only the blocks that have changed.
//
// Until it is frozen, a parked page keeps one reference.
type parkedBlock struct {
	// stored is the offset of a page that has a reference, or 0.
	stored uint64
	// bits is nil while they are only there.
	bits []byte
}

func pagesPerBlock() uint64 { return 8 * uint64(hostarch.PageSize) }

// storedBits must not be changed, nor kept.
func (f *MemoryFile) storedBits(block *parkedBlock) (bits []byte) {
	page := memmap.FileRange{Start: block.stored, End: block.stored + uint64(hostarch.PageSize)}
	f.forEachMappingSlice(page, func(data []byte) { bits = data })
	return bits
}

// markLocked flips the bits of pages that are all unparked, or all parked.
func (f *MemoryFile) markLocked(fr memmap.FileRange, parked bool) {
	for page, end := fr.Start>>hostarch.PageShift, fr.End>>hostarch.PageShift; page < end; {
		index := page / pagesPerBlock()
		bits := f.changeableBitsLocked(index)
		for ; page < min(end, (index+1)*pagesPerBlock()); page++ {
			at, bit := page%pagesPerBlock()/8, byte(1)<<(page%8)
			if (bits[at]&bit != 0) == parked {
				panic(fmt.Sprintf("the parking of pages %v is already %t", fr, parked))
			}
			bits[at] ^= bit
		}
	}
}

func (f *MemoryFile) changeableBitsLocked(index uint64) []byte {
	block := f.layers.parked[index]
	if block == nil {
		block = &parkedBlock{bits: make([]byte, hostarch.PageSize)}
		f.layers.parked[index] = block
	}
	if block.bits == nil {
		block.bits = bytes.Clone(f.storedBits(block))
	}
	return block.bits
}

// parkedRunsLocked returns the parked pages of fr, in order.
func (f *MemoryFile) parkedRunsLocked(fr memmap.FileRange) (runs []memmap.FileRange) {
	first, end := fr.Start>>hostarch.PageShift, fr.End>>hostarch.PageShift
	for index := first / pagesPerBlock(); index*pagesPerBlock() < end; index++ {
		block := f.layers.parked[index]
		if block == nil {
			continue
		}
		bits := block.bits
		if bits == nil {
			bits = f.storedBits(block)
		}
		for page := max(first, index*pagesPerBlock()); page < min(end, (index+1)*pagesPerBlock()); page++ {
			eight := bits[page%pagesPerBlock()/8]
			if eight == 0 {
				page |= 7
			} else if eight&(1<<(page%8)) != 0 {
				runs = appendPage(runs, page<<hostarch.PageShift)
			}
		}
	}
	return runs
}

func appendPage(runs []memmap.FileRange, offset uint64) []memmap.FileRange {
	end := offset + uint64(hostarch.PageSize)
	if last := len(runs) - 1; last >= 0 && runs[last].End == offset {
		runs[last].End = end
		return runs
	}
	return append(runs, memmap.FileRange{Start: offset, End: end})
}

// Park takes over the caller's reference on some pages of a disk, and keeps them until Unpark.
func (f *MemoryFile) Park(fr memmap.FileRange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.markLocked(fr, true)
	if s := f.spanAt(fr.Start); s.role == frozenPages {
		f.parkFrozenLocked(fr, s.layer)
	}
}

func (f *MemoryFile) parkFrozenLocked(fr memmap.FileRange, layer *Layer) {
	layer.parkedBytes += fr.Length()
	f.unfreeSmall.MutateFullRange(fr, func(seg unfreeIterator) bool {
		seg.ValuePtr().refs--
		if seg.ValuePtr().refs == 0 {
			f.forgetLocked(frozenPages, seg.Range())
		}
		return true
	})
}

// Unpark gives the caller a reference on parked pages.
func (f *MemoryFile) Unpark(fr memmap.FileRange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.markLocked(fr, false)
	s := f.spanAt(fr.Start)
	if s.role != frozenPages {
		return
	}
	s.layer.parkedBytes -= fr.Length()
	f.unfreeSmall.MutateFullRange(fr, func(seg unfreeIterator) bool {
		if seg.ValuePtr().refs == 0 {
			f.insertAccountLocked(seg.Range(), memAcctInfo{kind: usage.Tmpfs, knownCommitted: true})
		}
		seg.ValuePtr().refs++
		return true
	})
}

// ClaimParked parks pages of one layer that nothing has claimed, in an f that is not loaded from a state.
func (f *MemoryFile) ClaimParked(fr memmap.FileRange) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.spanAt(fr.Start)
	if s.role != frozenPages || !s.IsSupersetOf(fr) {
		return fmt.Errorf("pages %v are not in one layer", fr)
	}
	f.markLocked(fr, true)
	s.layer.parkedBytes += fr.Length()
	return nil
}

// WriteNewPage allocates a page of a disk, with some content.
// It is not file data, so the guard cannot refuse it: a removal or a save needs it.
func (f *MemoryFile) WriteNewPage(data []byte) (memmap.FileRange, error) {
	fr, err := f.Allocate(uint64(len(data)), AllocOpts{Kind: usage.System, CopyOnWrite: true})
	if err != nil {
		return fr, err
	}
	if err := f.WriteLive(data, fr.Start); err != nil {
		f.DecRef(fr)
		return memmap.FileRange{}, err
	}
	return fr, nil
}

// StoreParked writes the bitmap's changed blocks. A save needs that.
//
// Preconditions: Nothing else parks or unparks until the save is done.
func (f *MemoryFile) StoreParked() error {
	empty := make([]byte, hostarch.PageSize)
	for index, block := range f.layers.parked {
		old := block.stored
		switch {
		case block.bits == nil:
			continue
		case bytes.Equal(block.bits, empty):
			delete(f.layers.parked, index)
		case old != 0 && bytes.Equal(block.bits, f.storedBits(block)):
			block.bits = nil
			continue
		default:
			page, err := f.WriteNewPage(block.bits)
			if err != nil {
				return err
			}
			*block = parkedBlock{stored: page.Start}
		}
		if old != 0 {
			f.DecRef(memmap.FileRange{Start: old, End: old + uint64(hostarch.PageSize)})
		}
	}
	return nil
}
