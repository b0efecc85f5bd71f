package vmm

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/pages"
)

// The guest's RAM is private memory of QEMU, over which the layers are mapped copy-on-write.
// So a page that is QEMU's own has been written since the last save.

// mostRuns bounds the mappings, each of which a restore has to make.
const mostRuns = 4096

// freezeMemory copies the written pages to a new layer, which then takes their place.
func (q *qemu) freezeMemory(memory *pages.Stack, layer, readOnly *os.File) error {
	written, err := q.writtenPages(len(memory.Layers))
	if err == nil {
		err = layer.Truncate(int64(q.ramBytes()))
	}
	var fresh pages.Map
	if buffer := make([]byte, copySize); err == nil {
		err = memory.Freeze(readOnly, written, mostRuns, func(run pages.Run) error {
			fresh = append(fresh, run)
			return copyPages(layer, run.Start, run.End, buffer, q.readRAM)
		})
	}
	if err != nil {
		closeAll(readOnly)
		return err
	}
	for i := range fresh {
		fresh[i].Layer = slices.Index(memory.Layers, readOnly)
	}
	return q.mapMemory(*memory, fresh)
}

func (q *qemu) writtenPages(layer int) (written pages.Map, err error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", q.process.Pid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	const entrySize, present, swapped, ofAFile = 8, 1 << 63, 1 << 62, 1 << 61
	buffer, total := make([]byte, copySize), q.ramBytes()/pages.Size
	for page := uint64(0); page < total; {
		entries := buffer[:min(copySize, (total-page)*entrySize)]
		if _, err := table.ReadAt(entries, int64((q.ram/pages.Size+page)*entrySize)); err != nil {
			return nil, err
		}
		for ; len(entries) > 0; entries, page = entries[entrySize:], page+1 {
			if entry := binary.NativeEndian.Uint64(entries); entry&(present|swapped) != 0 && entry&ofAFile == 0 {
				written.Add(pages.Run{Start: page, End: page + 1, Layer: layer})
			}
		}
	}
	return written, nil
}

func (q *qemu) readRAM(p []byte, offset int64) error {
	return transfer(unix.ProcessVMReadv, q.process.Pid, p, q.ram+uint64(offset))
}

func transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), pid int, data []byte, address uint64) error {
	n, err := call(pid, []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		err = io.ErrShortBuffer
	}
	return err
}

// mapping is the arguments of one mmap that differ, as the stub reads them.
type mapping struct{ Address, Length, FD, Offset uint64 }

// mapMemory has QEMU map some runs. It is lent each layer read-only, until takeLayersBack.
func (q *qemu) mapMemory(memory pages.Stack, runs pages.Map) error {
	if len(runs) == 0 {
		return nil
	} else if runs[len(runs)-1].End > q.ramBytes()/pages.Size {
		return fmt.Errorf("the saved memory is larger than %d bytes", q.ramBytes())
	}
	lent := make(map[int]uint64)
	var mappings []mapping
	for _, run := range runs {
		if _, done := lent[run.Layer]; !done {
			var added struct{ FD uint64 }
			if err := q.call("add-fd", object{"fdset-id": lentSet}, &added, int(memory.Layers[run.Layer].Fd())); err != nil {
				return err
			}
			lent[run.Layer] = added.FD
		}
		mappings = append(mappings, mapping{q.ram + run.Start*pages.Size, (run.End - run.Start) * pages.Size, lent[run.Layer], run.Start * pages.Size})
	}
	return mapInto(q.process.Pid, mappings)
}

const lentSet = 1

// takeLayersBack works only while the guest runs.
func (q *qemu) takeLayersBack() {
	_ = q.call("remove-fd", object{"fdset-id": lentSet}, nil) // None may have been lent.
}
