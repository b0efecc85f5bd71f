package fetcher

import "sync"

// These count chunks, which have about 320 KiB.
const (
	// A miss brings at least this many chunks after and before it, since files that are used together tend to lie together.
	minAhead  = 2
	minBehind = 1
	// maxAround keeps a link of 1 Gbit/s busy for a reader that goes through a whole layer.
	maxAround = 64
)

// history knows which chunks of a layer have been asked for, and guesses from that which come next.
//
// The fetcher sees only misses. So it follows no reader, and looks at how far the chunks on one side of a miss have been
// asked for densely. It then fetches half as far on the other side. That serves any number of readers, in either direction.
type history struct {
	mu    sync.Mutex
	asked []bool
}

func newHistory(chunks int) *history { return &history{asked: make([]bool, chunks)} }

// add notes a chunk, and reports whether it had been noted before.
func (h *history) add(index int) (wasAsked bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wasAsked = h.asked[index]
	h.asked[index] = true
	return wasAsked
}

// forget lets a chunk that has not come be read ahead again.
func (h *history) forget(index int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.asked[index] = false
}

// addAround notes and returns the new chunks to fetch along with those from first up to last, the likeliest first.
func (h *history) addAround(first, last int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	ahead := max(minAhead, h.denseReachLocked(first-1, -1)/2)
	behind := max(minBehind, h.denseReachLocked(last, 1)/2)
	added := h.addRunLocked(nil, last, 1, ahead)
	return h.addRunLocked(added, first-1, -1, behind)
}

// denseReachLocked returns the length of the longest run, from an index in a direction, of which three quarters were asked for.
func (h *history) denseReachLocked(index, step int) (reach int) {
	asked := 0
	for length := 1; length <= 2*maxAround && index >= 0 && index < len(h.asked); length++ {
		if h.asked[index] {
			asked++
			if 4*asked >= 3*length {
				reach = length
			}
		}
		index += step
	}
	return reach
}

func (h *history) addRunLocked(added []int, index, step, length int) []int {
	for ; length > 0 && index >= 0 && index < len(h.asked); length-- {
		if !h.asked[index] {
			h.asked[index] = true
			added = append(added, index)
		}
		index += step
	}
	return added
}
