package agent

import (
	"slices"
	"sort"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

const (
	// A process waits this long for a reader that takes nothing, and then drops it.
	stallLimit = 30 * time.Second
	// It waits only this long if the stalled reader holds up another.
	sharedStallLimit = time.Second

	chunkOverhead = 64
)

// outputLog keeps the latest output of one process, both streams in the order
// in which they were read. A slow reader slows the process, as a pipe would.
// With no reader, the oldest output is forgotten.
type outputLog struct {
	// capacity says how many bytes to keep.
	capacity func() int

	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	size    int
	start   guest.Offsets
	end     guest.Offsets
	closed  bool
	readers []*outputReader
}

type chunk struct {
	stream int
	data   []byte
	end    guest.Offsets // of both streams, after this chunk
}

type outputReader struct {
	log *outputLog
	// onDrop must not block.
	onDrop func(error)

	// Guarded by log.mu.
	at       guest.Offsets
	lastRead time.Time
	detached bool
	// until is where it stops, once the log is closed.
	until guest.Offsets
	// wanted is set if it only keeps output for whoever attaches next, and says whether it still should.
	wanted func() bool
}

func newOutputLog(capacity func() int) *outputLog {
	l := &outputLog{capacity: capacity}
	l.changed.L = &l.mu
	return l
}

func (l *outputLog) append(stream int, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end[stream] += int64(len(data))
	l.size += len(data)
	if last := l.chunkWithRoom(stream, len(data)); last != nil {
		last.data = append(last.data, data...)
		last.end = l.end
	} else {
		l.chunks = append(l.chunks, chunk{stream: stream, data: slices.Clone(data), end: l.end})
		l.size += chunkOverhead
	}
	l.changed.Broadcast()
	l.trim()
}

// chunkWithRoom returns the last chunk if it can take more bytes of a stream, and nil otherwise.
func (l *outputLog) chunkWithRoom(stream, more int) *chunk {
	if len(l.chunks) == 0 {
		return nil
	}
	last := &l.chunks[len(l.chunks)-1]
	if last.stream != stream || len(last.data)+more > wire.Chunk/2 {
		return nil
	}
	return last
}

// trim drops the oldest chunks until the log fits its capacity. It waits for the readers that still need them.
func (l *outputLog) trim() {
	blockedAt := time.Now()
	for l.size > l.capacity() && len(l.chunks) > 1 {
		oldest := l.chunks[0]
		i := slices.IndexFunc(l.readers, func(r *outputReader) bool { return r.at[oldest.stream] < oldest.end[oldest.stream] })
		if i >= 0 {
			l.awaitReader(l.readers[i], blockedAt)
			continue
		}
		l.chunks[0] = chunk{}
		l.chunks = l.chunks[1:]
		l.start = oldest.end
		l.size -= len(oldest.data) + chunkOverhead
	}
}

func (l *outputLog) awaitReader(r *outputReader, since time.Time) {
	limit := stallLimit
	if slices.ContainsFunc(l.readers, func(other *outputReader) bool { return other.at == l.end }) {
		limit = sharedStallLimit
	}
	if r.lastRead.After(since) {
		since = r.lastRead
	}
	remaining := limit - time.Since(since)
	if remaining <= 0 || (r.wanted != nil && !r.wanted()) {
		r.detachLocked()
		r.onDrop(errdefs.New(errdefs.OutputDropped, "this reader took no output for %v, and was dropped so that the process can go on", limit))
		return
	}
	timer := time.AfterFunc(remaining, l.wake)
	l.changed.Wait()
	timer.Stop()
}

func (l *outputLog) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed.Broadcast()
}

// close marks the command's end. Readers stop at what is there now, or when
// they attach: children in the background may go on appending.
func (l *outputLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, r := range l.readers {
		r.until = l.end
	}
	l.changed.Broadcast()
}

func (l *outputLog) bytesKept() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

var fromOldest = guest.Offsets{-1, -1}

// attach adds a reader. It also returns where the output ends at present.
func (l *outputLog) attach(from guest.Offsets, onDrop func(error)) (*outputReader, guest.Offsets, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &outputReader{log: l, onDrop: onDrop, at: l.start, until: l.end}
	for stream, field := range []string{"stdout_offset", "stderr_offset"} {
		offset := from[stream]
		switch {
		case offset == fromEnd:
			r.at[stream] = l.end[stream]
		case offset < 0:
			// The reader begins at the oldest output.
		case offset > l.end[stream]:
			return nil, l.end, errdefs.Field(field, "the process has written only %d bytes", l.end[stream])
		case offset < l.start[stream]:
			return nil, l.end, errdefs.New(errdefs.OutputDropped, "%s: the output before byte %d is no longer kept", field, l.start[stream])
		default:
			r.at[stream] = offset
		}
	}
	// The new reader takes the place that holdPlace has kept.
	l.readers = slices.DeleteFunc(l.readers, func(other *outputReader) bool { return other.wanted != nil })
	l.readers = append(l.readers, r)
	l.changed.Broadcast()
	return r, l.end, nil
}

// holdPlace keeps all that is there for a reader that was cut off, as for one that stalls.
func (l *outputLog) holdPlace(wanted func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readers = append(l.readers, &outputReader{log: l, onDrop: func(error) {}, at: l.start, wanted: wanted})
}

// next waits for more output. It returns no data once the log is closed and
// read, or the reader is detached.
func (r *outputReader) next() (stream int, offset int64, data []byte) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	for r.at == l.end && !l.closed && !r.detached {
		l.changed.Wait()
	}
	if r.at == l.end || r.detached || (l.closed && r.reachedLocked(r.until)) {
		return 0, 0, nil
	}
	firstUnread := sort.Search(len(l.chunks), func(i int) bool { return !r.reachedLocked(l.chunks[i].end) })
	c := l.chunks[firstUnread]
	offset = r.at[c.stream]
	unread := int(c.end[c.stream] - offset)
	r.at[c.stream] = c.end[c.stream]
	r.lastRead = time.Now()
	l.changed.Broadcast()
	return c.stream, offset, c.data[len(c.data)-unread:]
}

// reached reports whether the reader has had everything up to end.
func (r *outputReader) reached(end guest.Offsets) bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.reachedLocked(end)
}

func (r *outputReader) reachedLocked(end guest.Offsets) bool {
	return r.at[guest.Stdout] >= end[guest.Stdout] && r.at[guest.Stderr] >= end[guest.Stderr]
}

// detach reports whether the reader was still attached.
func (r *outputReader) detach() bool {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	attached := !r.detached
	r.detachLocked()
	return attached
}

func (r *outputReader) detachLocked() {
	r.detached = true
	r.log.readers = slices.DeleteFunc(r.log.readers, func(other *outputReader) bool { return other == r })
	r.log.changed.Broadcast()
}

// fromEnd is the offset that skips all output so far.
const fromEnd = -2
