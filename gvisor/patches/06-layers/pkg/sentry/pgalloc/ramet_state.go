package pgalloc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A layered file's state is some tables of 64-bit numbers, each after its length,
// and then the content of the pinned pages.
const (
	spanTable      = iota // start, end, layer, the layer's parked bytes
	referenceTable        // start, end, references
	accountTable          // start, end, kind, memory cgroup, committed
	parkedTable           // block, offset
	tableCount
)

func (f *MemoryFile) saveLayered(w io.Writer) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.freezeLocked(); err != nil {
		return err
	}
	if f.layers.pinned != nil {
		if err := f.findDataLocked(int(f.layers.pinned.Fd()), allPinned); err != nil {
			return err
		}
	}
	var tables [tableCount][]uint64
	_, layout := f.Layout()
	f.layers.saved = nil
	for _, s := range layout {
		tables[spanTable] = append(tables[spanTable], s.Start, s.End, uint64(s.Layer), f.spanAt(s.Start).layer.parkedBytes)
		for _, data := range f.committedLocked(s.FileRange) {
			f.layers.saved = append(f.layers.saved, LayerSpan{data, s.Layer})
		}
	}
	for seg := f.unfreeSmall.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		if refs := seg.ValuePtr().refs; refs > 0 {
			tables[referenceTable] = append(tables[referenceTable], seg.Start(), seg.End(), refs)
		}
	}
	for seg := f.memAcct.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		info, committed := seg.ValuePtr(), uint64(0)
		if info.knownCommitted {
			committed = 1
		}
		tables[accountTable] = append(tables[accountTable], seg.Start(), seg.End(), uint64(info.kind), uint64(info.memCgID), committed)
	}
	for index, block := range f.layers.parked {
		if block.bits != nil {
			return errors.New("StoreParked was not called")
		}
		tables[parkedTable] = append(tables[parkedTable], index, block.stored)
	}
	for _, table := range tables {
		if err := binary.Write(w, binary.LittleEndian, append([]uint64{uint64(len(table))}, table...)); err != nil {
			return err
		}
	}
	return f.transferPinnedLocked(w.Write)
}

// TakeSavedPages returns the frozen data that the last state refers to, in order, with layers numbered as by Layout. Parked pages are not among it.
func (f *MemoryFile) TakeSavedPages() []LayerSpan {
	f.mu.Lock()
	defer f.mu.Unlock()
	saved := f.layers.saved
	f.layers.saved = nil
	return saved
}

func (f *MemoryFile) transferPinnedLocked(transfer func([]byte) (int, error)) (err error) {
	if f.layers.pinned == nil {
		return nil
	}
	for _, part := range f.committedLocked(allPinned) {
		f.forEachMappingSlice(part, func(data []byte) {
			if err == nil {
				_, err = transfer(data)
			}
		})
	}
	return err
}

func (f *MemoryFile) loadLayered(r io.Reader) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var tables [tableCount][]uint64
	for i := range tables {
		var length uint64
		if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
			return err
		}
		tables[i] = make([]uint64, length)
		if err := binary.Read(r, binary.LittleEndian, tables[i]); err != nil {
			return err
		}
	}
	var layout []LayerSpan
	for row := tables[spanTable]; len(row) >= 4; row = row[4:] {
		layout = append(layout, LayerSpan{memmap.FileRange{Start: row[0], End: row[1]}, int(row[2])})
	}
	if err := f.mapLayersLocked(layout); err != nil {
		return err
	}
	for row := tables[spanTable]; len(row) >= 4; row = row[4:] {
		f.spanAt(row[0]).layer.parkedBytes = row[3]
	}
	for row := tables[parkedTable]; len(row) >= 2; row = row[2:] {
		f.layers.parked[row[0]] = &parkedBlock{stored: row[1]}
	}
	for row := tables[referenceTable]; len(row) >= 3; row = row[3:] {
		fr := memmap.FileRange{Start: row[0], End: row[1]}
		if !f.spanAt(fr.Start).IsSupersetOf(fr) {
			return fmt.Errorf("no layer has the pages %v", fr)
		}
		f.setRefsLocked(fr, row[2])
	}
	for row := tables[accountTable]; len(row) >= 5; row = row[5:] {
		fr := memmap.FileRange{Start: row[0], End: row[1]}
		f.insertAccountLocked(fr, memAcctInfo{kind: usage.MemoryKind(row[2]), memCgID: uint32(row[3]), knownCommitted: row[4] == 1})
		if f.spanAt(fr.Start).role == pinnedPages {
			f.layers.pinnedInUse.InsertRange(fr, unfreeInfo{})
		}
	}
	return f.transferPinnedLocked(func(data []byte) (int, error) { return io.ReadFull(r, data) })
}
