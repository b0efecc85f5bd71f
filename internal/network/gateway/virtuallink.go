package gateway

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"ramet/internal/guest"
	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/gateway/nic"
	"ramet/internal/network/traffic"
)

var (
	guestAddress   = netip.AddrFrom4(guest.Address)
	gatewayAddress = netip.AddrFrom4(guest.GatewayAddress)
)

// virtualLink is the gateway's end of the socket that carries one machine's packets, and all state
// that belongs to that machine. Until the machine sends a packet, it costs one waiting goroutine.
type virtualLink struct {
	gateway  *gateway
	device   *nic.Device
	ctx      context.Context
	cancel   context.CancelFunc
	config   atomic.Pointer[sandboxConfig]
	throttle traffic.Throttle
	account  *budget.Account
	names    *nameCache

	// configuring is held to change the config, and guards its claim. It is taken before all other locks.
	configuring sync.Mutex
	configClaim steppedClaim

	// These count what is in progress.
	connections     atomic.Int32
	lookups         atomic.Int32
	wideConnections atomic.Int32

	mu       sync.Mutex
	stack    *stack.Stack
	flows    map[*flow]bool
	udpFlows map[udpKey]*udpFlow
}

func (g *gateway) newVirtualLink(config *control.NetworkConfig, fd int) *virtualLink {
	account := g.budget.Open(config.Project)
	l := &virtualLink{
		gateway:  g,
		device:   nic.New(fd, time.Second),
		throttle: traffic.NewThrottle(),
		account:  account,
		names:    &nameCache{account: account},
		flows:    make(map[*flow]bool),
		udpFlows: make(map[udpKey]*udpFlow),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.apply(config)
	l.names.addExpired(config.KnownNames)
	go func() {
		if config.Reattached {
			l.announceNewGateway()
		}
		l.receive()
	}()
	return l
}

// host returns the operator's settings.
func (l *virtualLink) host() *hostConfig { return l.gateway.host.Load() }

func (l *virtualLink) recheckFlows() {
	l.mu.Lock()
	flows := slices.Collect(maps.Keys(l.flows))
	l.mu.Unlock()
	for _, f := range flows {
		f.recheck()
	}
}

func (l *virtualLink) close() {
	l.configuring.Lock()
	defer l.configuring.Unlock()
	l.cancel()
	l.configClaim.release()
	l.device.Detach()
	for _, peer := range l.gateway.networks.leave(l) {
		peer.recheckFlows()
	}
	l.names.close()
	go l.destroyStack()
}

// announceNewGateway has the guest reset the connections that went through the previous gateway.
func (l *virtualLink) announceNewGateway() {
	// The socket may still be full of what the previous gateway sent.
	for !l.device.Send([]byte(nic.NewGateway)) {
		time.Sleep(50 * time.Millisecond)
	}
}

// receive handles the guest's packets until the link is closed.
func (l *virtualLink) receive() {
	for {
		messages, err := l.device.Receive()
		if err != nil {
			return
		}
		for _, message := range messages {
			l.handlePacket(message)
		}
	}
}

// handlePacket takes over a message.
func (l *virtualLink) handlePacket(message *buffer.View) {
	packet := header.IPv4(message.AsSlice())
	if !isAcceptable(packet) {
		message.Release()
		return
	}
	switch packet.TransportProtocol() {
	case header.TCPProtocolNumber:
		if l.tcpStack() != nil {
			l.device.Deliver(message)
			return
		}
	case header.UDPProtocolNumber:
		l.handleDatagram(packet)
	case header.ICMPv4ProtocolNumber:
		if isEchoRequest(packet) {
			l.device.Send(unreachable(packet, header.ICMPv4AdminProhibited))
		}
	}
	message.Release()
}

// log adds to the sandbox's flow log.
func (l *virtualLink) log(to traffic.Destination, amount traffic.Amount) {
	l.gateway.flowLog.Add(l.config.Load().sandboxID, to, amount)
}

// takeSlot counts a new connection, unless the sandbox is at its limit.
func (l *virtualLink) takeSlot() bool {
	if int(l.connections.Add(1)) > l.config.Load().limits.Connections {
		l.freeSlot()
		return false
	}
	return true
}

func (l *virtualLink) freeSlot() { l.connections.Add(-1) }
