package wire

import (
	"bufio"
	"bytes"
	"cmp"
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

// ErrSilent means that a guest with work to do answered nothing, not even a ping.
var ErrSilent = errors.New("the guest stopped answering")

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
type Host struct {
	r       io.ReadCloser
	w       io.WriteCloser
	epoch   uint64
	options Options
	stopped chan struct{} // closed when the reader has returned
	writeMu sync.Mutex
	// usedAt is the time of the last use, since madeAt.
	madeAt time.Time
	usedAt atomic.Int64

	mu          sync.Mutex
	streams     map[uint32]*Stream
	connections map[uint32]bool // those of streams that are counted apart
	standing    *Stream
	lastStream  uint32
	strayBudget int // what may still arrive for streams that were closed here
	watchdog    *time.Timer
	watching    bool
	quietChecks int
	pinged      bool
	// heard is closed by the answer to Hush's ping.
	heard  chan struct{}
	hushed bool
	// These two are SetBudget's.
	newBudget  func() Budget
	budgetFull error
	err        error
}

// Connect starts a new epoch with the guest. It takes over r and w, whose Close
// must interrupt a blocked call.
func Connect(ctx context.Context, r io.ReadCloser, w io.WriteCloser, options Options) (*Host, error) {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	h := &Host{
		r: r, w: w, options: options, madeAt: time.Now(),
		epoch:   binary.LittleEndian.Uint64(random[:]),
		stopped: make(chan struct{}),
		streams: make(map[uint32]*Stream), connections: make(map[uint32]bool),
	}
	h.watchdog = time.AfterFunc(time.Hour, h.checkSilence)
	h.watchdog.Stop()

	greeted := make(chan struct{})
	go h.read(greeted)
	defer context.AfterFunc(ctx, func() { h.fail(context.Cause(ctx)) })()
	var hello []byte
	if options.Resync {
		hello = make([]byte, headerSize+MaxMessage)
	}
	if _, err := w.Write(frame{kind: kindHello, tag: Version, epoch: h.epoch}.appendTo(hello)); err != nil {
		h.fail(err)
	}
	select {
	case <-greeted:
		return h, nil
	case <-h.stopped:
		return nil, h.Err()
	}
}

// Open sends a request, and returns the stream that carries the rest.
func (h *Host) Open(method Tag, request []byte) (*Stream, error) {
	if len(request) > MaxMessage {
		return nil, tooLarge(request)
	}
	h.mu.Lock()
	if err := cmp.Or(h.err, h.checkRoomLocked(method)); err != nil {
		h.mu.Unlock()
		return nil, err
	}
	for h.lastStream++; h.streams[h.lastStream] != nil; {
		h.lastStream++
	}
	s := newStream(h, h.epoch, h.lastStream)
	if h.newBudget != nil {
		s.budget = h.newBudget()
	}
	if h.streams[s.id] = s; method == h.options.Connection {
		h.connections[s.id] = true
	} else if method == h.options.Standing {
		h.standing = s
	}
	h.watchLocked()
	h.mu.Unlock()
	if err := s.write(kindOpen, method, request); err != nil {
		return nil, err
	}
	return s, nil
}

func (h *Host) checkRoomLocked(method Tag) error {
	switch requests := len(h.streams) - len(h.connections); {
	case method == h.options.Connection:
		if len(h.connections) >= MaxConnections {
			return errdefs.New(errdefs.LimitReached, "a sandbox's ports take at most %d connections at once", MaxConnections)
		}
	case requests >= MaxStreams+urgentStreams || (requests >= MaxStreams && !slices.Contains(h.options.Urgent, method)):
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
	_, _ = h.r.Close(), h.w.Close() // Pipes have nothing to flush.
}

func (h *Host) read(greeted chan<- struct{}) {
	defer close(h.stopped)
	in := bufio.NewReader(h.r)
	err := h.awaitHello(in)
	if err == nil {
		close(greeted)
	}
	for err == nil {
		var f frame
		if f, err = readFrame(in); err == nil {
			err = h.dispatch(f)
		}
	}
	// Not wrapped, since a stream that ends with io.EOF has ended well.
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the guest closed the channel")
	}
	h.fail(err)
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
			f, err := readFrame(in)
			if err == nil && (f.kind != kindHello || f.tag != Version) {
				err = fmt.Errorf("%w: a hello of version %d", ErrProtocol, f.tag)
			}
			return err
		}
		_, _ = in.Discard(1) // It is buffered.
	}
	return fmt.Errorf("%w: no hello", ErrProtocol)
}

func (h *Host) dispatch(f frame) error {
	if f.epoch != h.epoch {
		return fmt.Errorf("%w: a frame of another epoch", ErrProtocol)
	}
	h.mu.Lock()
	h.quietChecks = 0
	s := h.streams[f.stream]
	if f.kind == kindPong && f.stream == hushPing && h.heard != nil {
		close(h.heard)
		h.heard = nil
		h.mu.Unlock()
		return nil
	}
	if f.kind == kindPong && h.pinged {
		h.pinged = false
		h.mu.Unlock()
		return nil
	}
	if s == nil {
		defer h.mu.Unlock()
		if h.strayBudget -= cost(f.payload); h.strayBudget < 0 {
			return fmt.Errorf("%w: a flood of frames that nobody asked for", ErrProtocol)
		}
		return nil
	}
	h.mu.Unlock()
	if f.kind == kindMessage {
		h.Touch()
	}
	err := s.deliver(f)
	if errors.Is(err, errOverBudget) {
		h.dropOverBudget(s)
		return nil
	}
	return err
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
	delete(h.streams, s.id)
	if !h.connections[s.id] {
		h.Touch()
	}
	if delete(h.connections, s.id); s == h.standing {
		h.standing = nil
	}
	const inFlight = 2 * window // its data, and its credits and close
	h.strayBudget = min(h.strayBudget+inFlight, (MaxStreams+MaxConnections)*inFlight)
}

// silenceChecks are counted, not timed, so a host that was itself suspended blames no guest.
const silenceChecks = 4

// watchLocked runs the watchdog while a stream is open. An idle sandbox is never woken.
func (h *Host) watchLocked() {
	if !h.watching {
		h.watching, h.quietChecks = true, 0
		h.watchdog.Reset(h.options.SilenceLimit / silenceChecks)
	}
}

func (h *Host) checkSilence() {
	h.mu.Lock()
	// Having pinged, it watches on even if the caller gave up meanwhile.
	if idle := len(h.streams) == 0 || (len(h.streams) == 1 && h.standing != nil); h.err != nil || (idle && !h.pinged) {
		h.watching = false
		h.mu.Unlock()
		return
	}
	if isExcused(h.options.Excused) {
		h.quietChecks = 0
	} else if !h.hushed {
		h.quietChecks++
	}
	silent, ping := h.quietChecks > silenceChecks, !h.pinged
	h.pinged = true
	h.watchdog.Reset(h.options.SilenceLimit / silenceChecks)
	h.mu.Unlock()
	switch {
	case silent:
		h.fail(ErrSilent)
	case ping:
		_ = h.write(frame{kind: kindPing, epoch: h.epoch}) // A failure ends the connection.
	}
}
