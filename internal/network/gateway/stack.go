package gateway

import (
	"context"
	"net/netip"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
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

// tcpStack returns the link's TCP stack, which it makes at the first call. It returns nil once the link is closed.
func (l *virtualLink) tcpStack() *stack.Stack {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil
	}
	if l.stack == nil {
		l.stack = newStack(l.device, l.serveTCP)
	}
	return l.stack
}

func (l *virtualLink) destroyStack() {
	l.mu.Lock()
	s := l.stack
	l.mu.Unlock()
	if s != nil {
		s.Destroy()
	}
}

// newStack returns a stack that answers for every address, and passes each SYN to serve.
func newStack(device *nic.Device, serve func(*tcp.ForwarderRequest)) *stack.Stack {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	forwarder := tcp.NewForwarder(s, wideBuffer, 2*traffic.MaxConnections, serve)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	err := nic.Failure(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPModerateReceiveBufferOption(false))),
		// The link delivers nothing late, and an endpoint in TIME-WAIT would swallow the next SYN for its ports.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(0))),
		// A window holds few segments of this size, so a sender would often wait for a delayed acknowledgement.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPDelayedACKEnabled(false))),
		// This turns off RACK's probes. A guest whose reader is behind acknowledges late, and would be sent data twice.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPRecovery(0))),
		s.CreateNIC(deviceID, device),
		s.SetPromiscuousMode(deviceID, true),
		s.SetSpoofing(deviceID, true),
	)
	if err != nil {
		panic(err) // None of these calls depends on any input.
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: deviceID}})
	return s
}

// dialGuest connects to one of the guest's ports, from an address in its private network.
func (l *virtualLink) dialGuest(ctx context.Context, from netip.Addr, port uint16, claim *budget.Claim) (*guestConn, error) {
	s := l.tcpStack()
	if s == nil {
		return nil, unix.EHOSTUNREACH
	}
	queue := new(waiter.Queue)
	endpoint, failure := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, queue)
	if failure != nil {
		return nil, nic.Failure(failure)
	}
	if failure := connectToGuest(ctx, endpoint, queue, from, port); failure != nil {
		endpoint.Close()
		return nil, nic.Failure(failure)
	}
	return l.newGuestConn(queue, endpoint, claim, narrowBuffer), nil
}

func connectToGuest(ctx context.Context, endpoint tcpip.Endpoint, queue *waiter.Queue, from netip.Addr, port uint16) tcpip.Error {
	entry, answered := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	if failure := endpoint.Bind(tcpip.FullAddress{NIC: deviceID, Addr: toStack(from)}); failure != nil {
		return failure
	}
	failure := endpoint.Connect(tcpip.FullAddress{Addr: toStack(guestAddress), Port: port})
	if _, started := failure.(*tcpip.ErrConnectStarted); !started {
		return failure
	}
	select {
	case <-answered:
		return endpoint.LastError()
	case <-ctx.Done():
		return &tcpip.ErrTimeout{}
	}
}
