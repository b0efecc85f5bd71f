package fetcher

import "sync"

// These count chunks, which have about 320 KiB. They were chosen by replaying the reads of Python's and Debian's programs.
const (
	// A miss has its neighbours downloaded, since files that are used together tend to lie together.
	neighboursAhead  = 5
	neighboursBehind = 3
	// A dense run of at least minDenseRun chunks that have been read is continued by a quarter of its length.
	minDenseRun      = 16
	readAheadDivisor = 4
	// maxReadAhead keeps a link of 1 Gbit/s busy for a reader that goes through a whole layer.
	maxReadAhead = 64
)

// interest is what the fetcher knows of a chunk's use.
type interest uint8

const (
	unwanted interest = iota
	// guessed is the neighbour of a miss.
	guessed
	// read is a chunk that a reader has asked for, or that has been read ahead.
	read
)

// history knows which chunks of a layer have been read, and guesses from that which come next.
//
// It follows no reader, but looks at how far the chunks on each side of a request have been read.
// That serves any number of readers, in either direction.
type history struct {
	mu     sync.Mutex
	chunks []interest
}

func newHistory(chunks int) *history { return &history{chunks: make([]interest, chunks)} }

// set returns what was known of a chunk before.
func (h *history) set(index int, now interest) (before interest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before = h.chunks[index]
	h.chunks[index] = now
	return before
}

// addNeighbours notes and returns the new neighbours of the chunks from first up to last, the likeliest first.
func (h *history) addNeighbours(first, last int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	ahead := h.raiseLocked(last, 1, neighboursAhead, guessed)
	behind := h.raiseLocked(first-1, -1, neighboursBehind, guessed)
	return append(ahead, behind...)
}

// addReadAhead notes and returns the new chunks that continue a dense run through those from first up to last.
func (h *history) addReadAhead(first, last int) []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	forwards := h.denseRunLocked(first-1, -1) / readAheadDivisor
	backwards := h.denseRunLocked(last, 1) / readAheadDivisor
	ahead := h.raiseLocked(last, 1, forwards, read)
	behind := h.raiseLocked(first-1, -1, backwards, read)
	return append(ahead, behind...)
}

// denseRunLocked returns the length of the longest run, from an index in a direction, of which three quarters have been read.
func (h *history) denseRunLocked(index, step int) (longest int) {
	count := 0
	for length := 1; length <= readAheadDivisor*maxReadAhead && index >= 0 && index < len(h.chunks); length++ {
		if h.chunks[index] == read {
			count++
			if length >= minDenseRun && 4*count >= 3*length {
				longest = length
			}
		}
		index += step
	}
	return longest
}

// raiseLocked gives a run of chunks at least some interest, and returns those that had less.
func (h *history) raiseLocked(index, step, length int, wanted interest) (raised []int) {
	for ; length > 0 && index >= 0 && index < len(h.chunks); length-- {
		if h.chunks[index] < wanted {
			h.chunks[index] = wanted
			raised = append(raised, index)
		}
		index += step
	}
	return raised
}
