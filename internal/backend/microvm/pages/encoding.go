package pages

import (
	"bufio"
	"encoding/binary"
	"errors"
)

// A stored map is its header, the number of runs, and for each the gap before it, its length and its layer, all as varints.
const header = "ramet pages 1\n"

// Limits on a stored map.
const (
	MaxRuns  = 8 << 20
	MaxPages = 16 << 40 / Size
)

// Append encodes the map.
func (m Map) Append(buffer []byte) []byte {
	buffer = append(buffer, header...)
	buffer = binary.AppendUvarint(buffer, uint64(len(m)))
	var done uint64
	for _, run := range m {
		buffer = binary.AppendUvarint(buffer, run.Start-done)
		buffer = binary.AppendUvarint(buffer, run.End-run.Start)
		buffer = binary.AppendUvarint(buffer, uint64(run.Layer))
		done = run.End
	}
	return buffer
}

var errDamaged = errors.New("its map of pages is damaged")

// Read decodes an untrusted map of so many layers.
func Read(in *bufio.Reader, layers int) (Map, error) {
	line, _ := in.ReadSlice('\n')
	if string(line) != header {
		return nil, errDamaged
	}
	count, err := binary.ReadUvarint(in)
	if err != nil || count > MaxRuns {
		return nil, errDamaged
	}
	var m Map
	var done uint64
	for range count {
		run, ok := readRun(in, done, layers)
		if !ok {
			return nil, errDamaged
		}
		m = append(m, run)
		done = run.End
	}
	return m, nil
}

// readRun reads the run that follows the page done, and reports whether that is valid.
func readRun(in *bufio.Reader, done uint64, layers int) (Run, bool) {
	gap, err := binary.ReadUvarint(in)
	if err != nil || gap > MaxPages-done {
		return Run{}, false
	}
	start := done + gap
	length, err := binary.ReadUvarint(in)
	if err != nil || length == 0 || length > MaxPages-start {
		return Run{}, false
	}
	layer, err := binary.ReadUvarint(in)
	if err != nil || layer >= uint64(layers) {
		return Run{}, false
	}
	return Run{Start: start, End: start + length, Layer: int(layer)}, true
}
