package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"ramet/internal/sys/errdefs"
)

const (
	// window is how much a stream may have in flight and unread.
	window = 2 * (MaxMessage + messageOverhead)
	// minGrant is the least credit that is worth a frame.
	minGrant = window / 4
	// messageOverhead makes empty messages count too.
	messageOverhead = 64
)

// Message is one unit of a stream.
type Message struct {
	Tag     Tag
	Payload []byte
}

func cost(payload []byte) int { return len(payload) + messageOverhead }

// endpoint is the side of the channel that a stream belongs to.
type endpoint interface {
	write(frame) error
	forget(*Stream)
}

// Stream is one request and its answer: messages in both directions, until
// either side closes it. One goroutine may send while another receives.
type Stream struct {
	endpoint endpoint
	epoch    uint64
	id       uint32

	mu       sync.Mutex
	changed  sync.Cond
	inbox    []Message
	unacked  int // received, and not yet granted again
	consumed int // the part of unacked that has been read
	credit   int
	err      error // why it closed
	done     chan struct{}
	// budget, if set, counts the inbox.
	budget Budget
}

func newStream(e endpoint, epoch uint64, id uint32) *Stream {
	s := &Stream{endpoint: e, epoch: epoch, id: id, credit: window, done: make(chan struct{})}
	s.changed.L = &s.mu
	return s
}

// Send waits until the peer has room for the message. It fails once the stream
// is closed, with the peer's error if there is one.
func (s *Stream) Send(tag Tag, payload []byte) error {
	if len(payload) > MaxMessage {
		return tooLarge(payload)
	}
	s.mu.Lock()
	for s.err == nil && s.credit < cost(payload) {
		s.changed.Wait()
	}
	err := s.err
	s.credit -= cost(payload)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.write(kindMessage, tag, payload)
}

func tooLarge(payload []byte) error {
	return errdefs.New(errdefs.TooLarge, "the request takes %d bytes, and a sandbox accepts at most %d in one", len(payload), MaxMessage)
}

// SendJSON sends an encoded value.
func (s *Stream) SendJSON(tag Tag, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Send(tag, payload)
}

// Receive returns the next message. After the last one it returns io.EOF, or
// the error with which the stream was closed.
func (s *Stream) Receive() (Message, error) {
	message, grant, err := s.take()
	if grant > 0 {
		// A failed write closes the stream, which the next call reports.
		_ = s.write(kindCredit, 0, binary.LittleEndian.AppendUint32(nil, uint32(grant)))
	}
	return message, err
}

// take waits for a message. It also returns the credit that the peer is now due, if any.
func (s *Stream) take() (message Message, grant int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.inbox) == 0 && s.err == nil {
		s.changed.Wait()
	}
	if len(s.inbox) == 0 {
		return Message{}, 0, s.err
	}
	message = s.inbox[0]
	s.inbox[0] = Message{}
	s.inbox = s.inbox[1:]
	s.consumed += cost(message.Payload)
	if s.budget != nil {
		s.budget.Give(int64(cost(message.Payload)))
	}
	if s.err == nil && s.consumed >= minGrant {
		grant = s.consumed
		s.consumed = 0
		s.unacked -= grant
	}
	return message, grant, nil
}

// Close ends both directions, and tells the peer the cause, if it is not nil.
// It does not wait for room, so it reaches a peer that has stopped reading.
func (s *Stream) Close(cause error) {
	local := cause
	if cause == nil {
		local = io.ErrClosedPipe
	}
	s.releaseBudget()
	if s.end(local) {
		s.tellClosed(cause)
	}
}

func (s *Stream) tellClosed(cause error) {
	var payload []byte
	if cause != nil {
		sent := errdefs.From(cause)
		sent.Message = fmt.Sprintf("%.8000s", sent.Message)
		payload, _ = json.Marshal(sent) // It holds only strings.
	}
	_ = s.write(kindClose, 0, payload) // If the channel is gone, so is the stream.
}

// CloseWith closes the stream when ctx ends. Call the result once finished.
func (s *Stream) CloseWith(ctx context.Context) (finish func()) {
	stop := context.AfterFunc(ctx, func() { s.Close(context.Cause(ctx)) })
	return func() {
		stop()
		s.Close(nil)
	}
}

// Done is closed when the stream is.
func (s *Stream) Done() <-chan struct{} { return s.done }

// Err says why the stream has ended, or is nil.
func (s *Stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *Stream) write(k kind, tag Tag, payload []byte) error {
	return s.endpoint.write(frame{kind: k, tag: tag, epoch: s.epoch, stream: s.id, payload: payload})
}

// end reports whether this call was the one that closed the stream.
func (s *Stream) end(err error) bool {
	s.mu.Lock()
	first := s.err == nil
	if first {
		s.err = err
		close(s.done)
		s.changed.Broadcast()
	}
	s.mu.Unlock()
	if first {
		s.endpoint.forget(s)
	}
	return first
}

// deliver takes a frame from the peer. It never blocks.
func (s *Stream) deliver(f frame) error {
	switch {
	case f.kind == kindClose:
		return s.deliverClose(f.payload)
	case f.kind == kindMessage:
		return s.deliverMessage(Message{Tag: f.tag, Payload: f.payload})
	case f.kind == kindCredit && len(f.payload) == 4:
		return s.deliverCredit(int(binary.LittleEndian.Uint32(f.payload)))
	}
	return fmt.Errorf("%w: an unexpected frame of kind %d", ErrProtocol, f.kind)
}

func (s *Stream) deliverClose(payload []byte) error {
	if len(payload) == 0 {
		s.end(io.EOF)
		return nil
	}
	cause := new(errdefs.Error)
	if err := json.Unmarshal(payload, cause); err != nil {
		return fmt.Errorf("%w: an unreadable error", ErrProtocol)
	}
	s.end(&PeerError{Cause: cause})
	return nil
}

func (s *Stream) deliverMessage(message Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unacked += cost(message.Payload)
	if s.unacked > window {
		return fmt.Errorf("%w: more data than was asked for", ErrProtocol)
	}
	if s.budget != nil && !s.budget.Take(int64(cost(message.Payload))) {
		return errOverBudget
	}
	s.inbox = append(s.inbox, message)
	s.changed.Broadcast()
	return nil
}

func (s *Stream) deliverCredit(grant int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.credit += grant
	if grant < minGrant || s.credit > window {
		return fmt.Errorf("%w: credit for data that was not sent", ErrProtocol)
	}
	s.changed.Broadcast()
	return nil
}

// PeerError is the cause that the other side gave for closing a stream.
type PeerError struct{ Cause *errdefs.Error }

func (e *PeerError) Error() string { return e.Cause.Message }

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Cause }
