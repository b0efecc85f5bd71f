// Package pages says which layer has each page of a microVM's memory or disk.
//
// A layer is a sparse file with each page at its own offset. A page that is in none is zeros.
package pages

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sort"
)

// Size is that of a page.
const Size = 4096

// None stands for no layer.
const None = -1

// Run is the pages from Start up to End.
type Run struct {
	Start, End uint64
	Layer      int
}

// Map has runs in order, which do not overlap.
type Map []Run

// Add appends a run that lies after all the others.
func (m *Map) Add(run Run) {
	if last := len(*m) - 1; last >= 0 && (*m)[last].End == run.Start && (*m)[last].Layer == run.Layer {
		(*m)[last].End = run.End
	} else if run.Start < run.End {
		*m = append(*m, run)
	}
}

// At returns the rest of the run, or of the gap, that has a page.
func (m Map) At(page uint64) Run {
	switch i := sort.Search(len(m), func(i int) bool { return m[i].End > page }); {
	case i == len(m):
		return Run{page, max(page+1, 1<<63/Size), None}
	case m[i].Start > page:
		return Run{page, m[i].Start, None}
	default:
		return Run{page, m[i].End, m[i].Layer}
	}
}

// Over lays changes over a map. A change to None leaves a gap.
func (m Map) Over(under Map) (result Map) {
	done := uint64(0)
	keepUpTo := func(end uint64) {
		for ; len(under) > 0 && under[0].Start < end; under = under[1:] {
			result.Add(Run{max(under[0].Start, done), max(done, min(under[0].End, end)), under[0].Layer})
			if under[0].End > end {
				return
			}
		}
	}
	for _, change := range m {
		if keepUpTo(change.Start); change.Layer != None {
			result.Add(change)
		}
		done = change.End
	}
	keepUpTo(1 << 63)
	return result
}

// Stack is a map with its layers.
type Stack struct {
	Map    Map
	Layers []*os.File
}

// ReadAt implements io.ReaderAt. It has no end.
func (s Stack) ReadAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		at := offset + int64(done)
		run := s.Map.At(uint64(at) / Size)
		part, n := p[done:][:min(uint64(len(p)-done), run.End*Size-uint64(at))], 0
		if run.Layer != None {
			if n, err = s.Layers[run.Layer].ReadAt(part, at); err != nil && !errors.Is(err, io.EOF) {
				return done, err
			}
		}
		clear(part[n:])
		done += len(part)
	}
	return done, nil
}

// A stored map is its header, the number of runs, and for each the gap before it, its length and its layer, all as varints.
const header = "ramet pages 1\n"

// Limits on a stored map.
const (
	MaxRuns  = 8 << 20
	MaxPages = 16 << 40 / Size
)

// Append encodes the map.
func (m Map) Append(buffer []byte) []byte {
	buffer, done := binary.AppendUvarint(append(buffer, header...), uint64(len(m))), uint64(0)
	for _, run := range m {
		for _, number := range []uint64{run.Start - done, run.End - run.Start, uint64(run.Layer)} {
			buffer = binary.AppendUvarint(buffer, number)
		}
		done = run.End
	}
	return buffer
}

var errDamaged = errors.New("its map of pages is damaged")

// Read decodes an untrusted map of so many layers.
func Read(in *bufio.Reader, layers int) (m Map, err error) {
	if line, _ := in.ReadSlice('\n'); string(line) != header {
		return nil, errDamaged
	}
	next := func(most uint64) uint64 {
		number, failure := binary.ReadUvarint(in)
		if failure != nil || number > most {
			err = errDamaged
		}
		return number
	}
	for left, done := next(MaxRuns), uint64(0); left > 0 && err == nil; left-- {
		start := done + next(MaxPages-done)
		done = start + next(MaxPages-start)
		layer := next(uint64(layers))
		if layer == uint64(layers) || done == start {
			err = errDamaged
		}
		m = append(m, Run{start, done, int(layer)})
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}
