package wire

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
)

// Handler answers one request. Its stream is closed with the result.
type Handler func(method Tag, request []byte, stream *Stream) error

// errNewEpoch ends the streams of a host that has been replaced.
var errNewEpoch = errors.New("the host has reconnected")

type guestEnd struct {
	writeMu sync.Mutex
	w       io.Writer
	buffer  []byte
	epoch   uint64 // written under writeMu, by the reading goroutine

	mu      sync.Mutex
	streams map[uint32]*Stream
}

// Serve is the guest's side. It runs handle for each stream that a host opens,
// across any number of hosts, until r fails.
func Serve(r io.Reader, w io.Writer, handle Handler) error {
	g := &guestEnd{w: w, streams: make(map[uint32]*Stream)}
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

// dispatch leaves write errors to the reader, which sees the same broken channel.
func (g *guestEnd) dispatch(f frame, handle Handler) {
	switch {
	case f.kind == kindHello:
		g.endAll()
		g.writeMu.Lock()
		g.epoch = f.epoch
		_ = g.writeLocked(frame{kind: kindHello, tag: Version, epoch: f.epoch})
		g.writeMu.Unlock()
	case f.epoch != g.epoch: // It was meant for the sandbox that this one was copied from.
	case f.kind == kindPing:
		go g.write(frame{kind: kindPong, epoch: f.epoch}) //nolint:errcheck // See above.
	case f.kind == kindOpen:
		s := newStream(g, f.epoch, f.stream)
		g.mu.Lock()
		g.streams[s.id] = s
		g.mu.Unlock()
		go func() { s.Close(handle(f.tag, f.payload, s)) }()
	default:
		g.mu.Lock()
		s := g.streams[f.stream]
		g.mu.Unlock()
		if s != nil {
			if err := s.deliver(f); err != nil {
				go s.Close(err)
			}
		}
	}
}

func (g *guestEnd) write(f frame) error {
	g.writeMu.Lock()
	defer g.writeMu.Unlock()
	if f.epoch != g.epoch {
		return errNewEpoch
	}
	return g.writeLocked(f)
}

func (g *guestEnd) writeLocked(f frame) error {
	g.buffer = f.appendTo(g.buffer[:0])
	_, err := g.w.Write(g.buffer)
	return err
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
		s.end(errNewEpoch)
	}
}
