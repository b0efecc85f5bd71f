package traffic

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Stream is one end of a connection. Reading returns io.EOF only if the peer has sent all that it meant to.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset closes it so that the peer sees a failure, and interrupts the calls in progress.
	Reset()
}

// Join copies both ways until both have ended, and closes the streams. A failure of one resets the other.
func Join(a, b Stream) error {
	reset := func() { a.Reset(); b.Reset() }
	carry := func(to, from Stream) (grace *time.Timer, err error) {
		readErr, writeErr := pour(to, from)
		if writeErr != nil {
			// What it said before it hung up may still be on its way back.
			return time.AfterFunc(time.Second, reset), writeErr
		} else if readErr != nil {
			reset()
		}
		return nil, readErr
	}
	var graces [2]*time.Timer
	var errs [2]error
	var back sync.WaitGroup
	back.Go(func() { graces[0], errs[0] = carry(a, b) })
	graces[1], errs[1] = carry(b, a)
	back.Wait()
	for i, err := range errs {
		if graces[i] != nil {
			graces[i].Stop()
		}
		if err != nil {
			reset()
			return err
		}
	}
	_, _ = a.Close(), b.Close() // Both have been told of the end.
	return nil
}

const smallBuffer, mediumBuffer, largeBuffer = 4 << 10, 32 << 10, 255 << 10

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	// largeInUse keeps stalled connections from each holding one.
	largeInUse = make(chan struct{}, 128)
)

func takeBuffer() (buffer []byte, giveBack func()) {
	select {
	case largeInUse <- struct{}{}:
		large := largeBuffers.Get().(*[largeBuffer]byte)
		return large[:], func() { largeBuffers.Put(large); <-largeInUse }
	default:
		return make([]byte, mediumBuffer), func() {}
	}
}

// pour has a larger buffer only while the data keeps filling a small one.
func pour(to, from Stream) (readErr, writeErr error) {
	small := make([]byte, smallBuffer)
	var giveBack func()
	for buffer := small; readErr == nil && writeErr == nil; {
		var n int
		if n, readErr = from.Read(buffer); n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
		if busy := n >= smallBuffer && readErr == nil && writeErr == nil; busy && giveBack == nil {
			buffer, giveBack = takeBuffer()
		} else if !busy && giveBack != nil {
			giveBack()
			buffer, giveBack = small, nil
		}
	}
	if readErr == io.EOF && writeErr == nil {
		return nil, to.CloseWrite()
	}
	return readErr, writeErr
}

// Socket is a TCP connection of this host's as a Stream.
type Socket struct {
	*net.TCPConn
	finished atomic.Bool
}

// NewSocket takes over a connection. Should this process die, the peer is reset.
func NewSocket(conn *net.TCPConn) *Socket {
	_ = conn.SetLinger(0) // It fails only for a closed one.
	return &Socket{TCPConn: conn}
}

func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.TCPConn.Read(p)
	if err == io.EOF && s.wasReset() {
		err = syscall.ECONNRESET
	}
	return n, err
}

// CloseWrite implements Stream.
func (s *Socket) CloseWrite() error {
	s.finished.Store(true)
	return s.TCPConn.CloseWrite()
}

// Close still sends what has been written.
func (s *Socket) Close() error {
	_ = s.SetLinger(-1)
	return s.TCPConn.Close()
}

// Reset implements Stream.
func (s *Socket) Reset() { _ = s.TCPConn.Close() }
