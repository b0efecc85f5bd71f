package client

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// Trust has the guest's programs trust certificates. Repeating it costs next to nothing.
func (c *Client) Trust(ctx context.Context, certificates string) error {
	return c.do(ctx, guest.MethodTrust, certificates)
}

// Connection is a TCP connection to one of the guest's own ports.
type Connection struct {
	stream *wire.Stream
	data   guest.DataReader
	// finished is set once all has been sent.
	finished atomic.Bool
}

// Dial connects to a port. ctx bounds only the connecting.
func (c *Client) Dial(ctx context.Context, port uint16) (*Connection, error) {
	call, err := c.open(context.WithoutCancel(ctx), guest.MethodDial, port)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { call.stream.Close(context.Cause(ctx)) })
	defer stop()
	if err := call.expect(new(bool)); err != nil {
		call.close()
		return nil, err
	}
	return &Connection{stream: call.stream, data: guest.DataReader{Stream: call.stream}}, nil
}

func (c *Connection) Read(p []byte) (int, error) {
	n, err := c.data.Read(p)
	return n, sanitize(err)
}

func (c *Connection) Write(p []byte) (int, error) {
	n, err := guest.DataWriter{Stream: c.stream}.Write(p)
	if errors.Is(err, io.EOF) {
		err = io.ErrClosedPipe
	}
	return n, sanitize(err)
}

// CloseWrite says that all has been sent.
func (c *Connection) CloseWrite() error {
	c.finished.Store(true)
	return sanitize(guest.DataWriter{Stream: c.stream}.Close())
}

// Close gives the guest time to pass on what was sent, and to close its end in good order.
func (c *Connection) Close() error {
	timeout := time.Second
	if c.finished.Load() {
		timeout = time.Minute
	}
	go func() {
		timer := time.AfterFunc(timeout, c.Reset)
		defer timer.Stop()
		if !c.finished.Load() {
			_ = c.CloseWrite() // The stream may have ended.
		}
		<-c.stream.Done()
		c.Reset() // This frees what was never read.
	}()
	return nil
}

// Reset closes it at once.
func (c *Connection) Reset() { c.stream.Close(nil) }
