package gateway

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/nic"
	"ramet/internal/network/traffic"
)

const deviceID = 1

func fromStack(address tcpip.Address) netip.Addr { return netip.AddrFrom4(address.As4()) }

func toStack(address netip.Addr) tcpip.Address { return tcpip.AddrFrom4(address.As4()) }

// tcpStack returns the stack that answers for every address, or nil once the cable is closed.
func (c *cable) tcpStack() *stack.Stack {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil
	} else if c.stack != nil {
		return c.stack
	}
	s := stack.New(stack.Options{
		NetworkProtocols: []stack.NetworkProtocolFactory{ipv4.NewProtocol}, TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, wideBuffer, 2*traffic.MaxConnections, c.accept).HandlePacket)
	err := nic.Failure(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPModerateReceiveBufferOption(false))),
		// The cable delivers nothing late, and a waiting endpoint would swallow the next SYN for its ports.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(0))),
		// A window holds few segments this large, so a sender would often wait for one that is held back.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPDelayedACKEnabled(false))),
		s.CreateNIC(deviceID, c.device), s.SetPromiscuousMode(deviceID, true), s.SetSpoofing(deviceID, true),
	)
	if err != nil {
		panic(err) // None of it depends on any input.
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: deviceID}})
	c.stack = s
	return s
}

// guestConn is the gateway's end of a connection with a guest. It implements traffic.Stream.
type guestConn struct {
	*gonet.TCPConn
	endpoint *tcp.Endpoint
	// gone is closed once the stack has nothing more to send for it.
	gone    chan struct{}
	buffers buffers
	unwatch func()
}

func (c *cable) newGuestConn(queue *waiter.Queue, endpoint tcpip.Endpoint, claim *budget.Claim, buffer int64) *guestConn {
	conn := &guestConn{TCPConn: gonet.NewTCPConn(queue, endpoint), endpoint: endpoint.(*tcp.Endpoint), gone: make(chan struct{})}
	conn.buffers = buffers{claim: claim, wideInUse: &c.wide}
	conn.resizeLocked(buffer) // Nobody else has it yet.
	conn.unwatch = claim.Watch(conn.queued)
	check := sync.OnceFunc(func() { close(conn.gone) })
	watch := waiter.NewFunctionEntry(waiter.EventHUp|waiter.EventErr, func(waiter.EventMask) { check() })
	if queue.EventRegister(&watch); endpoint.Readiness(waiter.EventErr) != 0 {
		check()
	}
	return conn
}

// dialGuest connects to one of the guest's ports, from an address.
func (c *cable) dialGuest(ctx context.Context, from netip.Addr, port uint16, claim *budget.Claim) (*guestConn, error) {
	s := c.tcpStack()
	if s == nil {
		return nil, unix.EHOSTUNREACH
	}
	queue := new(waiter.Queue)
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, queue)
	if failure != nil {
		return nil, nic.Failure(failure)
	}
	entry, answered := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	failure = cmp.Or(endpoint.Bind(tcpip.FullAddress{NIC: deviceID, Addr: toStack(from)}), endpoint.Connect(tcpip.FullAddress{Addr: toStack(guestAddress), Port: port}))
	if _, started := failure.(*tcpip.ErrConnectStarted); started {
		select {
		case <-answered:
			failure = endpoint.LastError()
		case <-ctx.Done():
			failure = &tcpip.ErrTimeout{}
		}
	}
	if failure != nil {
		endpoint.Close()
		return nil, nic.Failure(failure)
	}
	return c.newGuestConn(queue, endpoint, claim, narrowBuffer), nil
}

func (g *guestConn) broken() bool { return g.endpoint.EndpointState() == tcp.StateError }

func (g *guestConn) Read(p []byte) (int, error) {
	n, err := g.TCPConn.Read(p)
	g.noteCarried(n)
	switch {
	case err != io.EOF:
	case g.broken(): // A write has taken the error.
		err = unix.ECONNRESET
	default: // A guest that has closed for good says so only when it is asked.
		_ = g.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(time.Minute)))
		g.endpoint.SocketOptions().SetKeepAlive(true)
	}
	return n, err
}

// Close only says that all has been sent. The endpoint stays, and counted, until release.
func (g *guestConn) Close() error {
	_ = g.SetReadDeadline(time.Unix(1, 0))
	return g.CloseWrite()
}

// Reset implements traffic.Stream.
func (g *guestConn) Reset() { g.endpoint.Abort() }

// release frees the endpoint, once the guest has taken what was sent.
func (g *guestConn) release(ctx context.Context) {
	go func() { // Many clients read a refusal only once they have sent all of their request.
		_ = g.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, g)
	}()
	select {
	case <-g.gone:
	case <-ctx.Done():
		g.Reset()
	}
	g.unwatch()
	g.endpoint.Close()
	g.buffers.release()
}

// cancelIfBroken notices a reset that no call is waiting to see.
func (g *guestConn) cancelIfBroken(ctx context.Context, cancel context.CancelFunc) {
	select {
	case <-g.gone:
	case <-ctx.Done():
		return
	}
	if g.endpoint.EndpointState() == tcp.StateError || g.endpoint.LastError() != nil {
		select {
		case <-time.After(time.Second): // What it sent before is still passed on.
			cancel()
		case <-ctx.Done():
		}
	}
}
