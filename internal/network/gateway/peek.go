package gateway

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"ramet/internal/network/egress"
)

const maxClientHelloBytes = 64 << 10

// peekedStream is a stream whose first bytes can be looked at before they are read.
type peekedStream struct {
	stream
	peeked []byte
	// err ended a peek. Read returns it after the peeked bytes.
	err error
}

// peek appends to the peeked bytes.
func (p *peekedStream) peek() error {
	more := make([]byte, 4<<10)
	n, err := p.stream.Read(more)
	p.peeked = append(p.peeked, more[:n]...)
	if !isTimeout(err) {
		p.err = err
	}
	return err
}

func isTimeout(err error) bool {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return true
	}
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func (p *peekedStream) Read(data []byte) (int, error) {
	if len(p.peeked) > 0 {
		n := copy(data, p.peeked)
		p.peeked = p.peeked[n:]
		return n, nil
	}
	if p.err != nil {
		return 0, p.err
	}
	return p.stream.Read(data)
}

// peekEither waits until one side has sent something, since in many protocols the server speaks first.
func peekEither(a, b *peekedStream) {
	setDeadlines := func(deadline time.Time) {
		_ = a.SetReadDeadline(deadline)
		_ = b.SetReadDeadline(deadline)
	}
	done := make(chan struct{}, 2)
	for _, side := range []*peekedStream{a, b} {
		go func() {
			_ = side.peek() // The stream keeps the error for its reader.
			done <- struct{}{}
		}()
	}
	<-done
	setDeadlines(longAgo) // This interrupts the other peek.
	<-done
	setDeadlines(time.Time{})
}

// serverName returns the name in the stream's TLS ClientHello, which it lets crypto/tls parse. The name may be empty.
func (p *peekedStream) serverName() (string, error) {
	var name string
	parsed := false
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = egress.CleanName(hello.ServerName)
		parsed = name != "" || hello.ServerName == ""
		return nil, errors.New("only the ClientHello was wanted")
	}}
	err := tls.Server(&clientHelloReader{peekedStream: p}, config).Handshake()
	if parsed {
		return name, nil
	}
	return "", err
}

// clientHelloReader reads a stream by peeking, so that it consumes nothing. It drops what is written to it.
type clientHelloReader struct {
	*peekedStream
	offset int
}

func (r *clientHelloReader) Read(data []byte) (int, error) {
	for r.offset == len(r.peeked) {
		if r.err != nil || r.offset > maxClientHelloBytes {
			return 0, io.ErrUnexpectedEOF
		}
		if err := r.peek(); err != nil {
			return 0, io.ErrUnexpectedEOF
		}
	}
	n := copy(data, r.peeked[r.offset:])
	r.offset += n
	return n, nil
}

func (*clientHelloReader) Write(data []byte) (int, error) { return len(data), nil }
