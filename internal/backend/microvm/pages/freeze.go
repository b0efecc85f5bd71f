package pages

import (
	"cmp"
	"os"
	"slices"
	"syscall"
)

// mostLayers bounds those of one stack.
const maxLayers = 24

// Freeze puts a new layer on the stack, which is to have the changed pages. changes must name it as len(s.Layers).
//
// fill has to put those pages there, and also the pages of the old layers that are given up: the small layers when there
// are many, and those that are mostly dead. If maxRuns is set, the new layer also takes what would make more runs than that.
//
// Freeze closes the layers that are no longer needed, which may include the new one. After an error nothing has changed.
func (s *Stack) Freeze(layer *os.File, changes Map, maxRuns int, fill func(Run) error) error {
	top := len(s.Layers)
	next := changes.Over(s.Map)
	compacted := s.layersToCompact(next)
	next = next.relabel(func(old int) int {
		if slices.Contains(compacted, old) {
			return top
		}
		return old
	})
	for short := uint64(2); maxRuns > 0 && len(next) > maxRuns; short *= 2 {
		next = next.coarsen(short, top)
	}
	for _, run := range next {
		if run.Layer != top {
			continue
		}
		if err := fill(run); err != nil {
			return err
		}
	}
	*s = withoutUnused(next, append(slices.Clone(s.Layers), layer))
	return nil
}

// withoutUnused closes the layers in which a map has no page, and numbers the others anew.
func withoutUnused(m Map, layers []*os.File) Stack {
	var kept []*os.File
	numbers := make([]int, len(layers))
	for i, pages := range m.sizes(len(layers)) {
		if pages == 0 {
			_ = layers[i].Close() // It was only read.
			continue
		}
		numbers[i] = len(kept)
		kept = append(kept, layers[i])
	}
	return Stack{Map: m.relabel(func(old int) int { return numbers[old] }), Layers: kept}
}

func (m Map) sizes(layers int) []uint64 {
	sizes := make([]uint64, layers)
	for _, run := range m {
		sizes[run.Layer] += run.End - run.Start
	}
	return sizes
}

// outworn returns the layers to give up, once a map is in force.
func (s *Stack) layersToCompact(next Map) (layers []int) {
	sizes := next.sizes(len(s.Layers) + 1)
	var kept []int
	for i, file := range s.Layers {
		if sizes[i]*Size*4 < allocated(file) {
			layers = append(layers, i)
		} else if sizes[i] > 0 {
			kept = append(kept, i)
		}
	}
	if len(kept) >= maxLayers {
		slices.SortFunc(kept, func(a, b int) int { return cmp.Compare(sizes[a], sizes[b]) })
		layers = append(layers, kept[:len(kept)-maxLayers/2]...)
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
		run.Layer = number(run.Layer)
		result.Add(run)
	}
	return result
}

// coarsen gives the top layer each row of runs and gaps that are short or its own.
func (m Map) coarsen(short uint64, top int) Map {
	var taken Map
	small := func(run Run) bool { return run.Layer == top || run.End-run.Start < short }
	for i := 1; i < len(m); i++ {
		before := m[i-1]
		if !small(before) || !small(m[i]) || m[i].Start-before.End >= short {
			continue
		}
		if len(taken) == 0 || taken[len(taken)-1].End < before.End {
			taken.Add(Run{Start: before.Start, End: before.End, Layer: top})
		}
		taken.Add(Run{Start: before.End, End: m[i].End, Layer: top})
	}
	return taken.Over(m)
}
