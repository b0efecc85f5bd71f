package wire

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"
)

// Handler answers one request. Its stream is closed with the result.
type Handler func(method Tag, request []byte, stream *Stream) error

// ErrNewEpoch ends the streams of a host that has been replaced.
var ErrNewEpoch = errors.New("the host has reconnected")

// guestEnd is the guest's side of a channel.
type guestEnd struct {
	w io.Writer

	writeMu sync.Mutex
	// drained tells that queued has been emptied.
	drained sync.Cond
	// queued collects frames while writing is being written. Then the two swap.
	queued, writing []byte
	flushing        bool
	// epoch is written only by the reading goroutine, which may so read it without the lock.
	epoch uint64

	mu      sync.Mutex
	streams map[uint32]*Stream
}

// Serve is the guest's side. It runs handle for each stream that a host opens,
// across any number of hosts, until r fails.
func Serve(r io.Reader, w io.Writer, handle Handler) error {
	g := &guestEnd{w: w, streams: make(map[uint32]*Stream)}
	g.drained.L = &g.writeMu
	defer g.endAll()
	in := bufio.NewReader(r)
	for {
		f, err := readFrame(in)
		switch {
		case errors.Is(err, ErrProtocol):
			// A host died while it wrote, and the next one has filled the frame up with zeros.
			if err := skipToMagic(in); err != nil {
				return err
			}
		case err != nil:
			return err
		default:
			g.dispatch(f, handle)
		}
	}
}

func skipToMagic(in *bufio.Reader) error {
	for {
		_, err := in.ReadSlice(magic)
		if err == nil {
			return in.UnreadByte()
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

func (g *guestEnd) dispatch(f frame, handle Handler) {
	switch {
	case f.kind == kindHello:
		g.beginEpoch(f.epoch)
	case f.epoch != g.epoch:
		// The frame was meant for the sandbox that this one was copied from.
	case f.kind == kindPing:
		go g.write(frame{kind: kindPong, epoch: f.epoch, stream: f.stream}) //nolint:errcheck // A new host needs no answer.
	case f.kind == kindOpen:
		g.open(f, handle)
	default:
		g.deliver(f)
	}
}

func (g *guestEnd) beginEpoch(epoch uint64) {
	g.endAll()
	g.writeMu.Lock()
	defer g.writeMu.Unlock()
	g.epoch = epoch
	g.queueLocked(frame{kind: kindHello, tag: Version, epoch: epoch})
}

func (g *guestEnd) open(f frame, handle Handler) {
	s := newStream(g, f.epoch, f.stream)
	g.mu.Lock()
	g.streams[s.id] = s
	g.mu.Unlock()
	go func() {
		err := handle(f.tag, f.payload, s)
		s.Close(err)
	}()
}

func (g *guestEnd) deliver(f frame) {
	g.mu.Lock()
	s := g.streams[f.stream]
	g.mu.Unlock()
	if s == nil {
		return
	}
	if err := s.deliver(f); err != nil {
		go s.Close(err)
	}
}

// write queues a frame. The frames of goroutines that are running now leave together.
func (g *guestEnd) write(f frame) error {
	g.writeMu.Lock()
	defer g.writeMu.Unlock()
	for len(g.queued) >= Chunk {
		g.drained.Wait()
	}
	if f.epoch != g.epoch {
		return ErrNewEpoch
	}
	g.queueLocked(f)
	return nil
}

func (g *guestEnd) queueLocked(f frame) {
	g.queued = f.appendTo(g.queued)
	if !g.flushing {
		g.flushing = true
		go g.flush()
	}
}

func (g *guestEnd) flush() {
	runtime.Gosched()
	g.writeMu.Lock()
	defer g.writeMu.Unlock()
	for len(g.queued) > 0 {
		g.queued, g.writing = g.writing[:0], g.queued
		g.drained.Broadcast()
		g.writeMu.Unlock()
		_, _ = g.w.Write(g.writing) // The reader sees the same broken channel.
		g.writeMu.Lock()
	}
	g.flushing = false
}

func (g *guestEnd) forget(s *Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.streams[s.id] == s {
		delete(g.streams, s.id)
	}
}

func (g *guestEnd) endAll() {
	g.mu.Lock()
	streams := slices.Collect(maps.Values(g.streams))
	g.mu.Unlock()
	for _, s := range streams {
		s.end(ErrNewEpoch)
	}
}
