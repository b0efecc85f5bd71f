package pages

import (
	"cmp"
	"os"
	"slices"
	"syscall"
)

// mostLayers bounds those of one stack.
const mostLayers = 24

// Freeze puts a new layer on the stack, which is to have the changed pages. changes must name it as len(s.Layers).
// fill has to put those there, and the pages of the old layers that are given up: the small ones when there are
// many, and those that are mostly dead. If mostRuns is set, the new layer also takes what would make more runs than that.
// It closes the layers that are no longer needed, the new one included. After an error nothing has changed.
func (s *Stack) Freeze(layer *os.File, changes Map, mostRuns int, fill func(Run) error) error {
	top, layers := len(s.Layers), append(slices.Clone(s.Layers), layer)
	next := changes.Over(s.Map)
	outworn := s.outworn(next)
	next = next.relabel(func(old int) int {
		if slices.Contains(outworn, old) {
			return top
		}
		return old
	})
	for short := uint64(2); mostRuns > 0 && len(next) > mostRuns; short *= 2 {
		next = next.coarsen(short, top)
	}
	for _, run := range next {
		if run.Layer == top {
			if err := fill(run); err != nil {
				return err
			}
		}
	}
	numbers := make([]int, len(layers))
	s.Layers = nil
	for i, pages := range next.sizes(len(layers)) {
		if numbers[i] = len(s.Layers); pages > 0 {
			s.Layers = append(s.Layers, layers[i])
		} else {
			_ = layers[i].Close() // It was only read.
		}
	}
	s.Map = next.relabel(func(old int) int { return numbers[old] })
	return nil
}

func (m Map) sizes(layers int) []uint64 {
	sizes := make([]uint64, layers)
	for _, run := range m {
		sizes[run.Layer] += run.End - run.Start
	}
	return sizes
}

// outworn returns the layers to give up, once a map is in force.
func (s *Stack) outworn(next Map) (layers []int) {
	sizes := next.sizes(len(s.Layers) + 1)
	var kept []int
	for i, file := range s.Layers {
		if sizes[i]*Size*4 < allocated(file) {
			layers = append(layers, i)
		} else if sizes[i] > 0 {
			kept = append(kept, i)
		}
	}
	if len(kept) >= mostLayers {
		slices.SortFunc(kept, func(a, b int) int { return cmp.Compare(sizes[a], sizes[b]) })
		layers = append(layers, kept[:len(kept)-mostLayers/2]...)
	}
	return layers
}

func allocated(file *os.File) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Fstat(int(file.Fd()), &stat) // It is open.
	return uint64(stat.Blocks) * 512
}

func (m Map) relabel(number func(old int) int) (result Map) {
	for _, run := range m {
		result.Add(Run{run.Start, run.End, number(run.Layer)})
	}
	return result
}

// coarsen gives the top layer each row of runs and gaps that are short or its own.
func (m Map) coarsen(short uint64, top int) Map {
	var taken Map
	small := func(run Run) bool { return run.Layer == top || run.End-run.Start < short }
	for i := 1; i < len(m); i++ {
		if before := m[i-1]; small(before) && small(m[i]) && m[i].Start-before.End < short {
			if len(taken) == 0 || taken[len(taken)-1].End < before.End {
				taken.Add(Run{before.Start, before.End, top})
			}
			taken.Add(Run{before.End, m[i].End, top})
		}
	}
	return taken.Over(m)
}
