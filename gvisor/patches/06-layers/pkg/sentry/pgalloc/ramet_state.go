package pgalloc

import (
	"encoding/binary"
	"fmt"
	"io"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A layered file's state is two tables of 64-bit numbers, each after its length,
// and then the content of the pinned pages:
//
//	start, end, references
//	start, end, kind, memory cgroup, committed

var allPinned = chunkRange(0, pinnedChunks)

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
	var references, accounts []uint64
	for seg := f.unfreeSmall.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		if refs := seg.ValuePtr().refs; refs > 0 {
			references = append(references, seg.Start(), seg.End(), refs)
		}
	}
	for seg := f.memAcct.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
		info, committed := seg.ValuePtr(), uint64(0)
		if info.knownCommitted {
			committed = 1
		}
		accounts = append(accounts, seg.Start(), seg.End(), uint64(info.kind), uint64(info.memCgID), committed)
	}
	for _, table := range [][]uint64{references, accounts} {
		if err := binary.Write(w, binary.LittleEndian, append([]uint64{uint64(len(table))}, table...)); err != nil {
			return err
		}
	}
	return f.transferPinnedLocked(w.Write)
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

// loadLayered must follow AddLayer for every layer.
func (f *MemoryFile) loadLayered(r io.Reader) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var tables [2][]uint64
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
	for row := tables[0]; len(row) >= 3; row = row[3:] {
		fr := memmap.FileRange{Start: row[0], End: row[1]}
		if fr.End > f.TotalSize() || f.chunkAt(fr.Start).role == unusedChunk {
			return fmt.Errorf("no layer has the pages %v", fr)
		}
		f.setRefsLocked(fr, row[2])
	}
	for row := tables[1]; len(row) >= 5; row = row[5:] {
		fr := memmap.FileRange{Start: row[0], End: row[1]}
		f.insertAccountLocked(fr, memAcctInfo{kind: usage.MemoryKind(row[2]), memCgID: uint32(row[3]), knownCommitted: row[4] == 1})
		if f.chunkAt(fr.Start).role == pinnedChunk {
			f.layers.pinnedInUse.InsertRange(fr, unfreeInfo{})
		}
	}
	return f.transferPinnedLocked(func(data []byte) (int, error) { return io.ReadFull(r, data) })
}
