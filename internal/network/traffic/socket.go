package traffic

import (
	"io"
	"net"
	"sync/atomic"
	"syscall"
)

// Socket is a TCP connection of this host as a Stream.
type Socket struct {
	*net.TCPConn
	finished atomic.Bool
}

// NewSocket takes over a connection. Should this process die, the peer is reset.
func NewSocket(conn *net.TCPConn) *Socket {
	_ = conn.SetLinger(0) // It fails only for a closed connection.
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
