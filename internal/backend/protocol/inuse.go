package protocol

import (
	"encoding/binary"
	"errors"
	"io"
)

// PagesInUse is a run of one layer's data that a sentry's state refers to. Layer counts those of both kinds.
type PagesInUse struct{ Layer, Start, End uint64 }

// A sentry's state ends with a list of them, their number and this line. No restore reads so far.
// The pages that only the disk's metadata refers to are not listed.
const pagesInUseLine = "ramet pages in use 1\n"

const (
	maxPagesInUse = 4 << 20
	pageSize      = 4096
)

// EncodePagesInUse returns the end of a state.
func EncodePagesInUse(all []PagesInUse) []byte {
	encoded := make([]byte, 0, 3*8*len(all)+64)
	for _, run := range all {
		encoded = binary.LittleEndian.AppendUint64(encoded, run.Layer)
		encoded = binary.LittleEndian.AppendUint64(encoded, run.Start)
		encoded = binary.LittleEndian.AppendUint64(encoded, run.End)
	}
	encoded = binary.LittleEndian.AppendUint64(encoded, uint64(len(all)))
	return append(encoded, pagesInUseLine...)
}

var errPagesInUse = errors.New("its list of pages in use is missing, damaged or too long")

// ReadPagesInUse checks the end of an untrusted state of some size, whose snapshot has so many layers.
func ReadPagesInUse(state io.ReaderAt, size int64, layers int) ([]PagesInUse, error) {
	trailer := make([]byte, 8+len(pagesInUseLine))
	listEnd := size - int64(len(trailer))
	if listEnd < 0 {
		return nil, errPagesInUse
	}
	if _, err := state.ReadAt(trailer, listEnd); err != nil {
		return nil, err
	}
	count := binary.LittleEndian.Uint64(trailer)
	if string(trailer[8:]) != pagesInUseLine || count > maxPagesInUse {
		return nil, errPagesInUse
	}
	length := int64(count) * int64(binary.Size(PagesInUse{}))
	if length > listEnd {
		return nil, errPagesInUse
	}
	all := make([]PagesInUse, count)
	if err := binary.Read(io.NewSectionReader(state, listEnd-length, length), binary.LittleEndian, all); err != nil {
		return nil, err
	}
	for _, run := range all {
		if !run.isValid(layers) {
			return nil, errPagesInUse
		}
	}
	return all, nil
}

func (p PagesInUse) isValid(layers int) bool {
	aligned := p.Start%pageSize == 0 && p.End%pageSize == 0
	return aligned && p.Layer < uint64(layers) && p.Start < p.End && p.End < 1<<62
}
