package wire

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/sys/errdefs"
)

// MaxStreams is how many requests one sandbox may have in progress.
const MaxStreams = 256

// urgentStreams more are kept for Options.Urgent.
const urgentStreams = 16

// MaxConnections is how many streams of Options.Connection there may be besides.
const MaxConnections = 256

// maxBacklog bounds what a host reads before the guest's hello: a full pipe and
// the frames that were being written.
const maxBacklog = 8 << 20

// Options configures a host's connection.
type Options struct {
	// Resync must be set if an earlier host may have died while it wrote.
	Resync bool
	// SilenceLimit is how long a guest may send nothing while a stream is open.
	SilenceLimit time.Duration
	// Excused, if set, reports whether the host itself may have stopped the guest.
	Excused func() bool
	// Urgent are brief methods that must work when the others have taken every stream.
	Urgent []Tag
	// Connection is a method that is counted apart, since visitors can cause it.
	Connection Tag
	// Standing is a method whose stream stays open, and does not make the guest busy.
	Standing Tag
}

// Host is the host's side of a channel. It treats the guest as hostile: what
// the guest sends is bounded by what the host asked for, and anything else ends
// the connection.
//
// The lock order is writeMu, and then mu. Neither is taken under a stream's lock.
type Host struct {
	r       io.ReadCloser
	w       io.WriteCloser
	epoch   uint64
	options Options
	// stopped is closed when the reading goroutine has returned.
	stopped chan struct{}
	// writeMu is held for each write, and for as long as the channel is quiesced.
	writeMu sync.Mutex
	// usedAt is the time of the last use, counted from madeAt.
	madeAt time.Time
	usedAt atomic.Int64

	mu sync.Mutex
	// err says why the connection has ended.
	err error

	streams map[uint32]*Stream
	// connections are the streams of Options.Connection, and standing is the stream of Options.Standing.
	connections map[uint32]bool
	standing    *Stream
	lastStream  uint32
	// strayBudget is how much may still arrive for streams that were closed here.
	strayBudget int

	// These belong to watchdog.go.
	watchdog    *time.Timer
	watching    bool
	quietChecks int
	pinged      bool

	// These belong to quiesce.go. The answer to its ping closes caughtUp.
	quiesced bool
	caughtUp chan struct{}

	// These belong to budget.go.
	newBudget  func() Budget
	budgetFull error
}

// Connect starts a new epoch with the guest. It takes over r and w, whose Close
// must interrupt a blocked call.
func Connect(ctx context.Context, r io.ReadCloser, w io.WriteCloser, options Options) (*Host, error) {
	h := &Host{
		r:           r,
		w:           w,
		epoch:       newEpoch(),
		options:     options,
		stopped:     make(chan struct{}),
		madeAt:      time.Now(),
		streams:     make(map[uint32]*Stream),
		connections: make(map[uint32]bool),
	}
	h.watchdog = time.AfterFunc(time.Hour, h.checkSilence)
	h.watchdog.Stop()

	helloRead := make(chan struct{})
	go h.read(helloRead)
	stop := context.AfterFunc(ctx, func() { h.fail(context.Cause(ctx)) })
	defer stop()
	var padding []byte
	if options.Resync {
		// These zeros complete any frame that an earlier host left unfinished.
		padding = make([]byte, headerSize+MaxMessage)
	}
	hello := frame{kind: kindHello, tag: Version, epoch: h.epoch}
	if _, err := w.Write(hello.appendTo(padding)); err != nil {
		h.fail(err)
	}
	select {
	case <-helloRead:
		return h, nil
	case <-h.stopped:
		return nil, h.Err()
	}
}

func newEpoch() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return binary.LittleEndian.Uint64(random[:])
}

// Open sends a request, and returns the stream that carries the rest.
func (h *Host) Open(method Tag, request []byte) (*Stream, error) {
	if len(request) > MaxMessage {
		return nil, tooLarge(request)
	}
	s, err := h.addStream(method)
	if err != nil {
		return nil, err
	}
	if err := s.write(kindOpen, method, request); err != nil {
		return nil, err
	}
	return s, nil
}

func (h *Host) addStream(method Tag) (*Stream, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		return nil, h.err
	}
	if err := h.checkLimitLocked(method); err != nil {
		return nil, err
	}
	h.lastStream++
	for h.streams[h.lastStream] != nil {
		h.lastStream++
	}
	s := newStream(h, h.epoch, h.lastStream)
	if h.newBudget != nil {
		s.budget = h.newBudget()
	}
	h.streams[s.id] = s
	switch method {
	case h.options.Connection:
		h.connections[s.id] = true
	case h.options.Standing:
		h.standing = s
	}
	h.watchLocked()
	return s, nil
}

func (h *Host) checkLimitLocked(method Tag) error {
	if method == h.options.Connection {
		if len(h.connections) >= MaxConnections {
			return errdefs.New(errdefs.LimitReached, "a sandbox's ports take at most %d connections at once", MaxConnections)
		}
		return nil
	}
	limit := MaxStreams
	if slices.Contains(h.options.Urgent, method) {
		limit += urgentStreams
	}
	if len(h.streams)-len(h.connections) >= limit {
		return errdefs.New(errdefs.LimitReached, "a sandbox serves at most %d requests at once", MaxStreams)
	}
	return nil
}

// Done is closed once the connection has ended.
func (h *Host) Done() <-chan struct{} { return h.stopped }

// Err says why the connection ended.
func (h *Host) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

// Close ends the connection, and every stream with cause.
func (h *Host) Close(cause error) {
	h.fail(cause)
	<-h.stopped
}

func (h *Host) fail(cause error) {
	h.mu.Lock()
	if h.err != nil {
		h.mu.Unlock()
		return
	}
	h.err = cause
	h.watchdog.Stop()
	streams := slices.Collect(maps.Values(h.streams))
	h.mu.Unlock()
	for _, s := range streams {
		s.end(cause)
	}
	// Pipes have nothing to flush.
	_ = h.r.Close()
	_ = h.w.Close()
}

func (h *Host) read(helloRead chan<- struct{}) {
	defer close(h.stopped)
	err := h.readFrames(helloRead)
	// The error is not wrapped, since a stream that ends with io.EOF has ended well.
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the guest closed the channel")
	}
	h.fail(err)
}

// readFrames returns only with an error.
func (h *Host) readFrames(helloRead chan<- struct{}) error {
	in := bufio.NewReader(h.r)
	if err := h.awaitHello(in); err != nil {
		return err
	}
	close(helloRead)
	for {
		f, err := readFrame(in)
		if err != nil {
			return err
		}
		if err := h.dispatch(f); err != nil {
			return err
		}
	}
}

// awaitHello skips what was sent to earlier hosts, which may begin in mid-frame.
func (h *Host) awaitHello(in *bufio.Reader) error {
	want := binary.LittleEndian.AppendUint64(nil, h.epoch)
	for range maxBacklog {
		header, err := in.Peek(headerSize)
		if err != nil {
			return err
		}
		if header[0] == magic && bytes.Equal(header[4:12], want) {
			return readHello(in)
		}
		_, _ = in.Discard(1) // The byte is buffered.
	}
	return fmt.Errorf("%w: no hello", ErrProtocol)
}

func readHello(in *bufio.Reader) error {
	f, err := readFrame(in)
	if err != nil {
		return err
	}
	if f.kind != kindHello || f.tag != Version {
		return fmt.Errorf("%w: a hello of version %d", ErrProtocol, f.tag)
	}
	return nil
}

func (h *Host) dispatch(f frame) error {
	if f.epoch != h.epoch {
		return fmt.Errorf("%w: a frame of another epoch", ErrProtocol)
	}
	s, err := h.route(f)
	if s == nil {
		return err
	}
	if f.kind == kindMessage {
		h.Touch()
	}
	err = s.deliver(f)
	if errors.Is(err, errOverBudget) {
		h.dropOverBudget(s)
		return nil
	}
	return err
}

// route returns the stream that a frame is for. It consumes a pong or a stray frame itself, and then returns nil.
func (h *Host) route(f frame) (*Stream, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.quietChecks = 0
	if f.kind == kindPong && f.stream == quiescePing && h.caughtUp != nil {
		close(h.caughtUp)
		h.caughtUp = nil
		return nil, nil
	}
	if f.kind == kindPong && h.pinged {
		h.pinged = false
		return nil, nil
	}
	if s := h.streams[f.stream]; s != nil {
		return s, nil
	}
	h.strayBudget -= cost(f.payload)
	if h.strayBudget < 0 {
		return nil, fmt.Errorf("%w: a flood of frames that nobody asked for", ErrProtocol)
	}
	return nil, nil
}

var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (h *Host) write(f frame) error {
	if f.kind == kindMessage {
		h.Touch()
	}
	buffer := writeBuffers.Get().(*[]byte)
	defer writeBuffers.Put(buffer)
	*buffer = f.appendTo((*buffer)[:0])
	h.writeMu.Lock()
	// A guest that talks, but has stopped reading, is as good as silent.
	stop := h.failUnlessStopped()
	_, err := h.w.Write(*buffer)
	stop()
	h.writeMu.Unlock()
	if err != nil {
		h.fail(err)
		return h.Err()
	}
	return nil
}

func (h *Host) forget(s *Stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.connections[s.id] {
		h.Touch()
	}
	delete(h.streams, s.id)
	delete(h.connections, s.id)
	if s == h.standing {
		h.standing = nil
	}
	// The stream's data may still be on its way, and so may its credits and its close.
	const inFlight = 2 * window
	h.strayBudget = min(h.strayBudget+inFlight, (MaxStreams+MaxConnections)*inFlight)
}
