package pgalloc

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

type pageRole uint8

const (
	livePages pageRole = iota
	frozenPages
	pinnedPages
)

// A span is a range of offsets that one host file has. Offsets in no span are free for the live file.
type span struct {
	memmap.FileRange
	role pageRole
	// layer is set if it is frozen.
	layer *Layer
}

const (
	// addressSpace fits common file systems, which take files of up to 16 TiB.
	addressSpace = (16<<10 - 1) * chunkSize
	// leastGap is the smallest range of dead pages that is worth a span of its own to use again.
	leastGap = 4 << 20
	// mostSpans is where dead ranges stop being cut out. Each span costs a restore one mmap.
	mostSpans = 256
)

// guard lies between any two spans, so that no range of pages lies in two files.
func guard() uint64 { return uint64(hostarch.PageSize) }

func (f *MemoryFile) spans() []span {
	if spans := f.layers.spans.Load(); spans != nil {
		return *spans
	}
	return nil
}

// firstSpanAfter returns the index of the first that ends after an offset.
func firstSpanAfter(spans []span, offset uint64) int {
	low, high := 0, len(spans)
	for low < high {
		if middle := (low + high) / 2; spans[middle].End <= offset {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// spanAt returns an empty, live span for an offset that is in none, as in a file that is not layered.
func (f *MemoryFile) spanAt(offset uint64) span {
	spans := f.spans()
	if i := firstSpanAfter(spans, offset); i < len(spans) && spans[i].Start <= offset {
		return spans[i]
	}
	return span{}
}

// addSpanLocked maps a span at offsets that are free.
func (f *MemoryFile) addSpanLocked(added span) error {
	if err := f.mapSpanLocked(added); err != nil {
		return err
	}
	spans := slices.Clone(f.spans())
	spans = slices.Insert(spans, firstSpanAfter(spans, added.Start), added)
	f.layers.spans.Store(&spans)
	return nil
}

// extendLiveLocked makes room for an allocation, in the lowest gap that has it.
func (f *MemoryFile) extendLiveLocked(length uint64) error {
	if length > addressSpace {
		return linuxerr.ENOMEM
	}
	gap := memmap.FileRange{Start: guard(), End: addressSpace}
	for _, s := range f.spans() {
		if s.Start >= gap.Start+max(length, leastGap)+guard() {
			gap.End = s.Start - guard()
			break
		}
		gap.Start = s.End + guard()
	}
	if gap.Start+length > gap.End {
		return linuxerr.ENOMEM
	}
	gap.End = min(gap.End, gap.Start+max(length, chunkSize))
	if err := f.growLiveFile(gap.End); err != nil {
		return err
	}
	if err := f.addSpanLocked(span{FileRange: gap, role: livePages}); err != nil {
		return err
	}
	f.unfreeSmall.RemoveFullRange(gap)
	return nil
}

// spansAfterFreezeLocked gives a new layer the pages that freeze, in few spans that begin and end with one that is in use.
func (f *MemoryFile) spansAfterFreezeLocked(layer *Layer) (after []span) {
	before := f.spans()
	for i, s := range before {
		if !f.willFreezeLocked(s) {
			if s.role == pinnedPages || s.layer.parkedBytes > 0 || !f.memAcct.IsEmptyRange(s.FileRange) {
				after = append(after, s)
			}
			continue
		}
		for _, run := range f.usedRunsLocked(s.FileRange) {
			last := len(after) - 1
			crowded := len(after)+len(before)-i > mostSpans
			if last >= 0 && after[last].layer == layer && (crowded || run.Start < after[last].End+leastGap+2*guard()) {
				after[last].End = run.End
			} else {
				after = append(after, span{FileRange: run, role: frozenPages, layer: layer})
			}
		}
	}
	return after
}

// usedRunsLocked returns the pages of fr that have a reference or are parked.
func (f *MemoryFile) usedRunsLocked(fr memmap.FileRange) []memmap.FileRange {
	runs := f.parkedRunsLocked(fr)
	f.memAcct.VisitRange(fr, func(seg memAcctIterator) bool {
		runs = append(runs, seg.Range().Intersect(fr))
		return true
	})
	return union(runs)
}

// union sorts ranges, and joins those that touch.
func union(ranges []memmap.FileRange) []memmap.FileRange {
	slices.SortFunc(ranges, func(a, b memmap.FileRange) int { return cmp.Compare(a.Start, b.Start) })
	joined := ranges[:0]
	for _, fr := range ranges {
		if last := len(joined) - 1; last >= 0 && fr.Start <= joined[last].End {
			joined[last].End = max(joined[last].End, fr.End)
		} else {
			joined = append(joined, fr)
		}
	}
	return joined
}

// remapLocked puts new spans in place of the old, while nothing uses their mappings.
// A mapping that stayed would keep a layer from being sealed, or from being freed.
func (f *MemoryFile) remapLocked(before, after []span) error {
	for _, s := range before {
		if hasSpan(after, s) {
			continue
		}
		if err := f.mapRangeLocked(s.FileRange, f.layers.filler, unix.PROT_NONE); err != nil {
			return err
		}
	}
	for _, s := range after {
		if hasSpan(before, s) {
			continue
		}
		if err := f.mapSpanLocked(s); err != nil {
			return err
		}
	}
	f.layers.spans.Store(&after)
	return nil
}

func hasSpan(spans []span, s span) bool {
	i := firstSpanAfter(spans, s.Start)
	return i < len(spans) && spans[i] == s
}

func (f *MemoryFile) mapSpanLocked(s span) error {
	if err := f.reserveChunksLocked(s.FileRange); err != nil {
		return err
	}
	if s.role == frozenPages {
		return f.mapRangeLocked(s.FileRange, s.layer.FD, unix.PROT_READ)
	}
	return f.mapRangeLocked(s.FileRange, f.fdOf(s), unix.PROT_READ|unix.PROT_WRITE)
}

// reserveChunksLocked gives each chunk that fr touches an address, which it keeps: processes remember them.
func (f *MemoryFile) reserveChunksLocked(fr memmap.FileRange) error {
	first, end := int(fr.Start/chunkSize), int((fr.End+chunkMask)/chunkSize)
	chunks := f.chunksLoad()
	isBare := func(chunk chunkInfo) bool { return chunk.mapping == 0 }
	if end <= len(chunks) && !slices.ContainsFunc(chunks[first:end], isBare) {
		return nil
	}
	chunks = append(slices.Clone(chunks), make([]chunkInfo, max(0, end-len(chunks)))...)
	defer f.chunks.Store(&chunks)
	for ; first < end; first++ {
		count := 0
		for first+count < end && isBare(chunks[first+count]) {
			count++
		}
		if count == 0 {
			continue
		}
		mapping, _, errno := unix.Syscall6(unix.SYS_MMAP, 0, uintptr(count)*chunkSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE, ^uintptr(0), 0)
		if errno != 0 {
			return errno
		}
		for i := range count {
			chunks[first+i].mapping = mapping + uintptr(i)*chunkSize
		}
	}
	return nil
}

// mapRangeLocked maps a file's own offsets into reserved chunks.
func (f *MemoryFile) mapRangeLocked(fr memmap.FileRange, fd, protection int) error {
	chunks := f.chunksLoad()
	addressOf := func(offset uint64) uintptr { return chunks[offset/chunkSize].mapping + uintptr(offset&chunkMask) }
	for start := fr.Start; start < fr.End; {
		end := start&^chunkMask + chunkSize
		for end < fr.End && addressOf(end) == addressOf(start)+uintptr(end-start) {
			end += chunkSize
		}
		end = min(end, fr.End)
		_, _, errno := unix.Syscall6(unix.SYS_MMAP, addressOf(start), uintptr(end-start), uintptr(protection), unix.MAP_SHARED|unix.MAP_FIXED, uintptr(fd), uintptr(start))
		if errno != 0 {
			return errno
		}
		start = end
	}
	return nil
}

// LayerSpan is a frozen span. Layer is an index.
type LayerSpan struct {
	memmap.FileRange
	Layer int
}

// Layout describes the frozen part of f: its layers' descriptors, and their spans in order.
func (f *MemoryFile) Layout() (fds []int, spans []LayerSpan) {
	for _, s := range f.spans() {
		if s.role != frozenPages {
			continue
		}
		if !slices.Contains(fds, s.layer.FD) {
			fds = append(fds, s.layer.FD)
		}
		spans = append(spans, LayerSpan{s.FileRange, slices.Index(fds, s.layer.FD)})
	}
	return fds, spans
}

// MapLayers maps those that f was made with, before it has any page. It closes any that has no span.
func (f *MemoryFile) MapLayers(layout []LayerSpan) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mapLayersLocked(layout)
}

func (f *MemoryFile) mapLayersLocked(layout []LayerSpan) error {
	spans := slices.Clone(f.spans())
	for _, each := range layout {
		least := guard()
		if len(spans) > 0 {
			least += spans[len(spans)-1].End
		}
		if each.Start < least || each.End <= each.Start || each.End > addressSpace || each.Layer < 0 || each.Layer >= len(f.layers.brought) {
			return fmt.Errorf("no layer can have the pages %v", each.FileRange)
		}
		added := span{FileRange: each.FileRange, role: frozenPages, layer: f.layers.brought[each.Layer]}
		if err := f.mapSpanLocked(added); err != nil {
			return err
		}
		spans = append(spans, added)
	}
	f.layers.spans.Store(&spans)
	for _, layer := range f.layers.brought {
		if !slices.ContainsFunc(spans, func(s span) bool { return s.layer == layer }) {
			_ = unix.Close(layer.FD)
		}
	}
	f.layers.brought = nil
	return nil
}
