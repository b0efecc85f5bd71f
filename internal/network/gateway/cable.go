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

// cable is all that the gateway has for one machine. Until that sends a packet, it is one waiting goroutine.
type cable struct {
	*gateway
	device   *nic.Device
	ctx      context.Context
	cancel   context.CancelFunc
	plan     atomic.Pointer[plan]
	throttle traffic.Throttle
	names    nameBook
	account  *budget.Account
	// These count what is in progress; wide, the connections with wide buffers.
	connections, lookups, wide atomic.Int32

	mu        sync.Mutex
	stack     *stack.Stack
	flows     map[*flow]bool
	datagrams map[ends]*datagramFlow
}

// ends tell one of a guest's UDP flows from the others.
type ends struct {
	guestPort uint16
	remote    netip.AddrPort
}

func (g *gateway) newCable(plug *control.Plug, fd int) *cable {
	c := &cable{
		gateway: g, device: nic.New(fd, time.Second), throttle: traffic.NewThrottle(), account: g.budget.Open(plug.Project),
		flows: make(map[*flow]bool), datagrams: make(map[ends]*datagramFlow),
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.names.remember(plug.Remembered)
	c.follow(plug)
	go c.receive(plug.Again)
	return c
}

// follow puts a plan in force, on the open connections too.
func (c *cable) follow(plug *control.Plug) {
	next := c.newPlan(plug)
	peers := c.links.move(c, c.plan.Load(), next)
	c.throttle.Set(next.limits.KiBPerSecond)
	c.account.SetMaxBytes(maxBytesFor(next.limits))
	for _, affected := range append(peers, c) {
		affected.review()
	}
}

func (c *cable) review() {
	c.mu.Lock()
	flows := slices.Collect(maps.Keys(c.flows))
	c.mu.Unlock()
	for _, f := range flows {
		f.review()
	}
}

func (c *cable) close() {
	c.cancel()
	c.device.Unplug()
	for _, peer := range c.links.move(c, c.plan.Load(), nil) {
		peer.review()
	}
	go func() {
		c.mu.Lock()
		s := c.stack
		c.mu.Unlock()
		if s != nil {
			s.Destroy()
		}
	}()
}

func (c *cable) receive(again bool) {
	// The guest may have yet to read what the last gateway sent.
	for again && !c.device.Send([]byte(nic.NewGateway)) {
		time.Sleep(50 * time.Millisecond)
	}
	for {
		messages, err := c.device.Receive()
		if err != nil {
			return
		}
		for _, message := range messages {
			if !c.take(message) {
				message.Release()
			}
		}
	}
}

// take handles a packet, and reports whether it has kept it.
func (c *cable) take(message *buffer.View) (kept bool) {
	packet := header.IPv4(message.AsSlice())
	// Nothing needs fragments at this MTU, and they would have to be stored.
	if !packet.IsValid(len(packet)) || packet.More() || packet.FragmentOffset() != 0 || fromStack(packet.SourceAddress()) != guestAddress {
		return false
	}
	switch packet.TransportProtocol() {
	case header.TCPProtocolNumber:
		if kept = c.tcpStack() != nil; kept {
			c.device.Deliver(message)
		}
	case header.UDPProtocolNumber:
		c.takeDatagram(packet)
	case header.ICMPv4ProtocolNumber:
		if body := packet.Payload(); len(body) > 0 && header.ICMPv4Type(body[0]) == header.ICMPv4Echo {
			c.device.Send(unreachable(packet, header.ICMPv4AdminProhibited))
		}
	}
	return kept
}

func (c *cable) record(to traffic.Destination, amount traffic.Amount) {
	c.ledger.Add(c.plan.Load().sandboxID, to, amount)
}

// takeSlot reports whether the sandbox may have one more connection.
func (c *cable) takeSlot() bool {
	if int(c.connections.Add(1)) > c.plan.Load().limits.Connections {
		c.freeSlot()
		return false
	}
	return true
}

func (c *cable) freeSlot() { c.connections.Add(-1) }
