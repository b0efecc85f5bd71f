package main

import (
	"context"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"ramet/internal/guest"
	"ramet/internal/network/gateway/nic"
)

// cable is the guest's eth0, which leads to the gateway.
type cable struct {
	device *nic.Device
	stack  *stack.Stack
	// delivering is held to keep packets out of a stack that is being saved.
	delivering sync.Mutex
}

var ownAddress = tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(guest.Address), PrefixLen: guest.PrefixLength}

func newCable(fd int) *cable {
	device := nic.New(fd, 0)
	device.Attach(nil) // A restored guest may have deleted its eth0.
	return &cable{device: device}
}

// ConfigureNetwork implements inet.NetworkArgs. The devices come with the saved state.
func (c *cable) ConfigureNetwork(restored inet.Stack) error {
	c.stack = restored.(*netstack.Stack).Stack
	return nil
}

func (c *cable) addTo(s *stack.Stack) error {
	c.stack = s
	id := s.NextNICID()
	err := nic.Failure(
		s.CreateNICWithOptions(id, &eth0{Device: c.device}, stack.NICOptions{Name: "eth0", DeliverLinkPackets: true}),
		s.AddProtocolAddress(id, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: ownAddress}, stack.AddressProperties{}),
	)
	s.AddRoute(tcpip.Route{Destination: ownAddress.Subnet(), NIC: id})
	s.AddRoute(tcpip.Route{Destination: header.IPv4EmptySubnet, Gateway: tcpip.AddrFrom4(guest.GatewayAddress), NIC: id})
	return err
}

func (c *cable) receive() {
	for {
		messages, err := c.device.Receive()
		if err != nil {
			return // Neither a server nor a launcher is left.
		}
		c.delivering.Lock()
		for _, message := range messages {
			if string(message.AsSlice()) == nic.NewGateway {
				message.Release()
				c.resetConnections()
			} else {
				c.device.Deliver(message)
			}
		}
		c.delivering.Unlock()
	}
}

// resetConnections ends those that went through a gateway which no longer knows them.
// They may come from any network namespace, by way of address translation in the first.
func (c *cable) resetConnections() {
	stacks := stack.All()
	inside := addressesOf(stacks)
	translated := c.stack.IPTables().TranslatedTCP()
	for _, s := range stacks {
		for _, endpoint := range s.RegisteredEndpoints() {
			connection, ok := endpoint.(*tcp.Endpoint)
			if !ok {
				continue
			}
			id := connection.Info().(*stack.TransportEndpointInfo).ID
			onCable, isTranslated := translated[id]
			if !isTranslated && s != c.stack {
				continue
			}
			if !isTranslated {
				onCable = id
			}
			if onCable.LocalAddress == ownAddress.Address && !inside[onCable.RemoteAddress] {
				connection.ResetByPeer()
			}
		}
	}
}

func addressesOf(stacks []*stack.Stack) map[tcpip.Address]bool {
	addresses := make(map[tcpip.Address]bool)
	for _, s := range stacks {
		for _, ofDevice := range s.AllAddresses() {
			for _, address := range ofDevice {
				addresses[address.AddressWithPrefix.Address] = true
			}
		}
	}
	return addresses
}

// eth0 is the cable as a stack's device. It is saved, with all that the guest
// has set on it, and a restore joins it to the new sentry's cable.
type eth0 struct {
	*nic.Device
	dispatcher stack.NetworkDispatcher
}

// Attach implements stack.LinkEndpoint.
func (e *eth0) Attach(dispatcher stack.NetworkDispatcher) {
	e.dispatcher = dispatcher
	e.Device.Attach(dispatcher)
}

// cableKey finds the cable in the context of a restore.
type cableKey struct{}

func init() { state.Register((*eth0)(nil)) }

func (*eth0) StateTypeName() string { return "ramet.eth0" }

func (*eth0) StateFields() []string { return []string{"dispatcher"} }

func (e *eth0) StateSave(sink state.Sink) { sink.Save(0, &e.dispatcher) }

func (e *eth0) StateLoad(ctx context.Context, source state.Source) {
	e.Device = ctx.Value(cableKey{}).(*cable).device
	source.Load(0, &e.dispatcher)
	source.AfterLoad(func() { e.Device.Attach(e.dispatcher) })
}
