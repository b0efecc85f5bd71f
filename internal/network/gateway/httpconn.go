package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"ramet/internal/network/traffic"
)

// dial gives the relay's transport a connection to the flow's target.
func (r *relay) dial(context.Context, string, string) (net.Conn, error) {
	release, err := r.reserveConn()
	if err != nil {
		return nil, &net.OpError{Op: "dial", Err: err}
	}
	remote, err := r.takeUnusedOrDial()
	if err != nil {
		release()
		return nil, &net.OpError{Op: "dial", Err: err}
	}
	stop := context.AfterFunc(r.flow.ctx, func() {
		remote.Reset()
		release()
	})
	header := new(partialHeader)
	unwatch := r.flow.claim.Watch(header.bytes)
	onClose := func() {
		stop()
		unwatch()
		release()
	}
	return &relayConn{Conn: remote, relay: r, stream: remote, header: header, onClose: onClose}, nil
}

// reserveConn counts each connection beyond the flow's own against the sandbox's limit and budget. release may be called twice.
func (r *relay) reserveConn() (release func(), err error) {
	f := r.flow
	if r.remoteConns.Add(1) == 1 {
		return sync.OnceFunc(func() { r.remoteConns.Add(-1) }), nil
	}
	if !f.link.takeSlot() {
		r.remoteConns.Add(-1)
		return nil, errors.New(tooManyConnections)
	}
	if err := f.claim.Grow(connectionCost); err != nil {
		f.link.freeSlot()
		r.remoteConns.Add(-1)
		return nil, err
	}
	return sync.OnceFunc(func() {
		r.remoteConns.Add(-1)
		f.claim.Shrink(connectionCost)
		f.link.freeSlot()
	}), nil
}

func (r *relay) takeUnusedOrDial() (stream, error) {
	select {
	case remote := <-r.unused:
		return remote, nil
	default:
		return r.flow.dial()
	}
}

func (r *relay) closeUnused() {
	select {
	case remote := <-r.unused:
		_ = remote.Close()
	default:
	}
}

// relayConn is a connection that a relay hands to net/http, on the guest's side or the server's.
type relayConn struct {
	net.Conn
	relay *relay
	// stream carries the data. On the guest's side it is Conn with a meter.
	stream  traffic.Stream
	header  *partialHeader
	onClose func()
}

func (c *relayConn) Read(p []byte) (int, error) {
	n, err := c.stream.Read(p)
	c.header.noteRead(n)
	c.relay.flow.link.account.NoteTraffic(0) // A response's header takes memory before it is counted as traffic.
	// After an upgrade, net/http would pass a reset on as an orderly end.
	if isConnectionFailure(err) && c.relay.upgraded.Load() {
		c.relay.flow.cancel()
	}
	return n, err
}

func isConnectionFailure(err error) bool {
	return err != nil && err != io.EOF && !isTimeout(err) && !errors.Is(err, net.ErrClosed)
}

func (c *relayConn) Write(p []byte) (int, error) { return c.stream.Write(p) }

func (c *relayConn) CloseWrite() error { return c.stream.CloseWrite() }

// Close resets the connection if the flow has failed, where net/http would end it in good order.
func (c *relayConn) Close() error {
	defer c.onClose()
	if c.relay.flow.ctx.Err() != nil {
		c.stream.Reset()
	}
	return c.Conn.Close()
}

// singleListener gives an http.Server one connection, and then waits for done.
type singleListener struct {
	conn     net.Conn
	accepted bool
	done     <-chan struct{}
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (*singleListener) Close() error   { return nil }
func (*singleListener) Addr() net.Addr { return &net.TCPAddr{} }
