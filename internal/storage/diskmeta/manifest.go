package diskmeta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sort"

	"ramet/internal/storage/diskmeta/btree"
)

// Magic begins a manifest. Little-endian 64-bit numbers follow: the root's address
// and stamp, and then for each span its start, its end and its layer.
const Magic = "ramet disk 2\n"

// maxSpans is far more than a sentry makes.
const maxSpans = 1 << 16

// Range is some pages' addresses.
type Range struct{ Start, End uint64 }

// Span says which layer has a range. A page lies at its address in that layer's file.
type Span struct {
	Range
	// Layer counts only those of the disk.
	Layer int
}

// Manifest is all that it takes to read a disk from its layers.
type Manifest struct {
	Root btree.Pointer
	// Spans ascend, and none touches the next, so that no run of pages lies in two files.
	Spans []Span
}

// Encode returns the manifest's file.
func (m Manifest) Encode() []byte {
	numbers := []uint64{m.Root.Address, m.Root.Stamp}
	for _, span := range m.Spans {
		numbers = append(numbers, span.Start, span.End, uint64(span.Layer))
	}
	encoded, _ := binary.Append([]byte(Magic), binary.LittleEndian, numbers) // Numbers always encode.
	return encoded
}

// IsManifest tells a manifest of format 2 from the tar of format 1, which microVMs still write.
func IsManifest(file io.ReaderAt) bool {
	var start [len(Magic)]byte
	_, err := file.ReadAt(start[:], 0)
	return err == nil && string(start[:]) == Magic
}

// ReadManifest checks the manifest of a disk with some number of layers.
func ReadManifest(file io.ReaderAt, layers int) (Manifest, error) {
	const rootSize, spanSize = 2 * 8, 3 * 8
	if !IsManifest(file) {
		return Manifest{}, errors.New("it is of an unknown format")
	}
	data, err := io.ReadAll(io.NewSectionReader(file, int64(len(Magic)), rootSize+maxSpans*spanSize+1))
	if err != nil {
		return Manifest{}, err
	}
	if len(data) < rootSize || (len(data)-rootSize)%spanSize != 0 {
		return Manifest{}, fmt.Errorf("it is cut off, or has more than %d spans", maxSpans)
	}
	number := func(at int) uint64 { return binary.LittleEndian.Uint64(data[at:]) }
	m := Manifest{Root: btree.Pointer{Address: number(0), Stamp: number(8)}}
	lastEnd := uint64(0)
	for at := rootSize; at < len(data); at += spanSize {
		start, end, layer := number(at), number(at+8), number(at+16)
		if (start|end)%PageSize != 0 || start <= lastEnd || end <= start || end > AddressSpace || layer >= uint64(layers) {
			return Manifest{}, fmt.Errorf("its span at %d is impossible", start)
		}
		m.Spans = append(m.Spans, Span{Range{start, end}, int(layer)})
		lastEnd = end
	}
	return m, nil
}

// SpanOf returns the span that has all of a range.
func (m Manifest) SpanOf(r Range) (span Span, found bool) {
	i := sort.Search(len(m.Spans), func(i int) bool { return m.Spans[i].End > r.Start })
	if i == len(m.Spans) || r.Start < m.Spans[i].Start || r.End > m.Spans[i].End {
		return Span{}, false
	}
	return m.Spans[i], true
}
