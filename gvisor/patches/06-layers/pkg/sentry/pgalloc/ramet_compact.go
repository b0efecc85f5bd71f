package pgalloc

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// Compaction keeps the layers few, and mostly in use.
const (
	mergeAt    = 8
	mostLayers = 24
	mostWaste  = 16 << 20
	// A small layer is merged at any save. That is about what the least command leaves.
	smallMemoryLayer = 4 << 20
	smallDiskLayer   = 16 << 10
	copyStep         = 4 << 20
)

// layerUse is what a MemoryFile needs of one layer.
type layerUse struct {
	*Layer
	spans []memmap.FileRange
	bytes uint64
}

// layerUses returns the smallest first.
func (f *MemoryFile) layerUses() (uses []layerUse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.spans() {
		if s.role != frozenPages {
			continue
		}
		i := slices.IndexFunc(uses, func(use layerUse) bool { return use.Layer == s.layer })
		if i < 0 {
			i = len(uses)
			uses = append(uses, layerUse{Layer: s.layer, bytes: s.layer.parkedBytes})
		}
		uses[i].spans = append(uses[i].spans, s.FileRange)
		uses[i].bytes += totalLength(f.committedLocked(s.FileRange))
	}
	slices.SortFunc(uses, func(a, b layerUse) int { return cmp.Compare(a.bytes, b.bytes) })
	return uses
}

// PrepareFreeze readies f for one save, after which next is the live file. It
// first copies what is left of small or mostly dead layers into the present one.
// Tasks may run meanwhile. Call EndFreeze afterwards.
func (f *MemoryFile) PrepareFreeze(next LiveFile) {
	small := uint64(smallMemoryLayer)
	if f.opts.DiskBackedFile {
		small = smallDiskLayer
	}
	uses := f.layerUses()
	moving := make(map[*Layer]bool)
	var merged uint64
	for i, use := range uses {
		var stat unix.Stat_t
		_ = unix.Fstat(use.FD, &stat)
		wasteful := uint64(stat.Blocks*512) > use.bytes+max(use.bytes, mostWaste)
		// Merging only with its equals, a byte is copied a logarithmic number of times.
		crowded := len(uses)-i >= mostLayers || (len(uses) >= mergeAt && use.bytes <= max(merged, small))
		if (wasteful || crowded) && f.moveLayer(use) {
			moving[use.Layer] = true
			merged += use.bytes
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.layers.next, f.layers.moving = &next, moving
}

func (f *MemoryFile) moveLayer(use layerUse) (moved bool) {
	var data []memmap.FileRange
	f.mu.Lock()
	err := f.growLiveFile(use.spans[len(use.spans)-1].End)
	for _, fr := range use.spans {
		data = append(data, f.committedLocked(fr)...)
		data = append(data, f.parkedRunsLocked(fr)...)
	}
	f.mu.Unlock()
	for _, fr := range union(data) {
		// In steps, so that the memory limit is not misread meanwhile.
		for step := (memmap.FileRange{End: fr.Start}); err == nil && step.End < fr.End; {
			step = memmap.FileRange{Start: step.End, End: min(step.End+copyStep, fr.End)}
			err = f.copyToLiveFile(step, step.Start)
			f.layers.movedBytes.Add(step.Length())
		}
	}
	if err != nil {
		for _, fr := range use.spans {
			_ = punch(f.FD(), fr)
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
	for _, s := range f.spans() {
		if f.layers.moving[s.layer] {
			_ = punch(f.FD(), s.FileRange)
		}
	}
	f.layers.next, f.layers.moving = nil, nil
	f.layers.movedBytes.Store(0)
}
