package gateway

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"ramet/internal/network/gateway/budget"
)

// longAgo is a deadline that interrupts the calls in progress.
var longAgo = time.Unix(1, 0)

// guestConn is the gateway's end of a TCP connection with a guest. It implements traffic.Stream.
type guestConn struct {
	*gonet.TCPConn
	endpoint *tcp.Endpoint
	// finished is closed once the stack has nothing more to send for the connection.
	finished chan struct{}
	buffers  buffers
	unwatch  func()
}

func (l *virtualLink) newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint, claim *budget.Claim, bufferSize int64) *guestConn {
	g := &guestConn{
		TCPConn:  gonet.NewTCPConn(queue, endpoint),
		endpoint: endpoint.(*tcp.Endpoint),
		finished: make(chan struct{}),
		buffers:  buffers{claim: claim, wideConnections: &l.wideConnections},
	}
	g.resizeLocked(bufferSize) // No other goroutine has the connection yet.
	g.unwatch = claim.Watch(g.queued)

	finish := sync.OnceFunc(func() { close(g.finished) })
	entry := waiter.NewFunctionEntry(waiter.EventHUp|waiter.EventErr, func(waiter.EventMask) { finish() })
	queue.EventRegister(&entry)
	if endpoint.Readiness(waiter.EventErr) != 0 {
		finish()
	}
	return g
}

func (g *guestConn) isBroken() bool { return g.endpoint.EndpointState() == tcp.StateError }

func (g *guestConn) Read(p []byte) (int, error) {
	n, err := g.TCPConn.Read(p)
	g.widenIfBusy(n)
	if err != io.EOF {
		return n, err
	}
	if g.isBroken() { // A write has consumed the error.
		return n, unix.ECONNRESET
	}
	// Only a keepalive tells a guest that has closed its socket from one that has shut down writing.
	_ = g.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(time.Minute)))
	g.endpoint.SocketOptions().SetKeepAlive(true)
	return n, io.EOF
}

// Close only tells the guest that all has been sent. The endpoint stays open, and claimed, until release.
func (g *guestConn) Close() error {
	_ = g.SetReadDeadline(longAgo)
	return g.CloseWrite()
}

// Reset implements traffic.Stream.
func (g *guestConn) Reset() { g.endpoint.Abort() }

// release frees the endpoint, once the guest has received what was sent.
func (g *guestConn) release(ctx context.Context) {
	go func() { // Many clients read a refusal only once they have sent all of their request.
		_ = g.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, g)
	}()
	select {
	case <-g.finished:
	case <-ctx.Done():
		g.Reset()
	}
	g.unwatch()
	g.endpoint.Close()
	g.buffers.release()
}

// cancelIfBroken notices a reset from the guest while no read or write is waiting.
func (g *guestConn) cancelIfBroken(ctx context.Context, cancel context.CancelFunc) {
	select {
	case <-g.finished:
	case <-ctx.Done():
		return
	}
	if !g.isBroken() && g.endpoint.LastError() == nil {
		return
	}
	select {
	case <-time.After(time.Second): // What the guest sent before the reset is still passed on.
		cancel()
	case <-ctx.Done():
	}
}
