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
const maxMappings = 4096

// freezeMemory copies the written pages to a new layer, which then takes their place.
func (q *qemu) freezeMemory(memory *pages.Stack, layer, readOnly *os.File) error {
	copied, err := q.copyToLayer(memory, layer, readOnly)
	if err != nil {
		closeAll(readOnly)
		return err
	}
	// Freezing has numbered the layers anew.
	index := slices.Index(memory.Layers, readOnly)
	for i := range copied {
		copied[i].Layer = index
	}
	return q.mapMemory(*memory, copied)
}

func (q *qemu) copyToLayer(memory *pages.Stack, layer, readOnly *os.File) (copied pages.Map, err error) {
	written, err := q.writtenPages(len(memory.Layers))
	if err != nil {
		return nil, err
	}
	if err := layer.Truncate(int64(q.ramBytes())); err != nil {
		return nil, err
	}
	buffer := make([]byte, copySize)
	err = memory.Freeze(readOnly, written, maxMappings, func(run pages.Run) error {
		copied = append(copied, run)
		return copyPages(layer, run.Start, run.End, buffer, q.readRAM)
	})
	return copied, err
}

// writtenPages finds the pages of RAM that are QEMU's own, and names them as those of a layer.
func (q *qemu) writtenPages(layer int) (written pages.Map, err error) {
	table, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", q.process.Pid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	const (
		entrySize = 8
		present   = 1 << 63
		swapped   = 1 << 62
		ofAFile   = 1 << 61
	)
	buffer := make([]byte, copySize)
	total := q.ramBytes() / pages.Size
	for page := uint64(0); page < total; {
		entries := buffer[:min(copySize, (total-page)*entrySize)]
		if _, err := table.ReadAt(entries, int64((q.ram/pages.Size+page)*entrySize)); err != nil {
			return nil, err
		}
		for at := 0; at < len(entries); at += entrySize {
			entry := binary.NativeEndian.Uint64(entries[at:])
			if entry&(present|swapped) != 0 && entry&ofAFile == 0 {
				written.Add(pages.Run{Start: page, End: page + 1, Layer: layer})
			}
			page++
		}
	}
	return written, nil
}

func (q *qemu) readRAM(p []byte, offset int64) error {
	return transfer(unix.ProcessVMReadv, q.process.Pid, p, q.ram+uint64(offset))
}

func transfer(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), pid int, data []byte, address uint64) error {
	local := []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}
	n, err := call(pid, local, remote, 0)
	if err == nil && n < len(data) {
		return io.ErrShortBuffer
	}
	return err
}

// mapping is the arguments of one mmap that differ, as the stub reads them.
type mapping struct{ Address, Length, FD, Offset uint64 }

// mapMemory has QEMU map some runs. It is lent each layer read-only, until takeLayersBack.
func (q *qemu) mapMemory(memory pages.Stack, runs pages.Map) error {
	if len(runs) == 0 {
		return nil
	}
	if runs[len(runs)-1].End > q.ramBytes()/pages.Size {
		return fmt.Errorf("the saved memory is larger than %d bytes", q.ramBytes())
	}
	// lent has QEMU's descriptor for each layer.
	lent := make(map[int]uint64)
	var mappings []mapping
	for _, run := range runs {
		if _, ok := lent[run.Layer]; !ok {
			var added struct{ FD uint64 }
			if err := q.call("add-fd", object{"fdset-id": lentSet}, &added, int(memory.Layers[run.Layer].Fd())); err != nil {
				return err
			}
			lent[run.Layer] = added.FD
		}
		mappings = append(mappings, mapping{
			Address: q.ram + run.Start*pages.Size,
			Length:  (run.End - run.Start) * pages.Size,
			FD:      lent[run.Layer],
			Offset:  run.Start * pages.Size,
		})
	}
	return mapInto(q.process.Pid, mappings)
}

const lentSet = 1

// takeLayersBack works only while the guest runs.
func (q *qemu) takeLayersBack() {
	_ = q.call("remove-fd", object{"fdset-id": lentSet}, nil) // None may have been lent.
}
