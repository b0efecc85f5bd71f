// Package pages says which layer has each page of a microVM's memory or disk.
//
// A layer is a sparse file with each page at its own offset. A page that is in none is zeros.
package pages

import (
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
	if len(*m) > 0 {
		last := &(*m)[len(*m)-1]
		if last.End == run.Start && last.Layer == run.Layer {
			last.End = run.End
			return
		}
	}
	if run.Start < run.End {
		*m = append(*m, run)
	}
}

// At returns the rest of the run, or of the gap, that has a page.
func (m Map) At(page uint64) Run {
	i := sort.Search(len(m), func(i int) bool { return m[i].End > page })
	if i == len(m) {
		return Run{Start: page, End: max(page+1, 1<<63/Size), Layer: None}
	}
	if m[i].Start > page {
		return Run{Start: page, End: m[i].Start, Layer: None}
	}
	return Run{Start: page, End: m[i].End, Layer: m[i].Layer}
}

// Over lays changes over a map. A change to None leaves a gap.
func (m Map) Over(under Map) (result Map) {
	// The pages before done have been settled.
	var done uint64
	keepUpTo := func(end uint64) {
		for len(under) > 0 && under[0].Start < end {
			old := under[0]
			result.Add(Run{Start: max(old.Start, done), End: max(done, min(old.End, end)), Layer: old.Layer})
			if old.End > end {
				return
			}
			under = under[1:]
		}
	}
	for _, change := range m {
		keepUpTo(change.Start)
		if change.Layer != None {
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
		length := min(uint64(len(p)-done), run.End*Size-uint64(at))
		part := p[done:][:length]
		var n int
		if run.Layer != None {
			n, err = s.Layers[run.Layer].ReadAt(part, at)
			if err != nil && !errors.Is(err, io.EOF) {
				return done, err
			}
		}
		clear(part[n:])
		done += len(part)
	}
	return done, nil
}
