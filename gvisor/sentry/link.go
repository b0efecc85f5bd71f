package main

import (
	"context"
	"maps"
	"sync"

	"gvisor.dev/gvisor/pkg/buffer"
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

// virtualLink is the guest's eth0, which leads to the gateway.
type virtualLink struct {
	device *nic.Device
	stack  *stack.Stack
	// delivering is held to keep packets out of a stack that is being saved.
	delivering sync.Mutex
}

var ownAddress = tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(guest.Address), PrefixLen: guest.PrefixLength}

func newVirtualLink(fd int) *virtualLink {
	device := nic.New(fd, 0)
	device.Attach(nil) // A restored guest may have deleted its eth0.
	return &virtualLink{device: device}
}

// ConfigureNetwork implements inet.NetworkArgs. The devices come with the saved state.
func (l *virtualLink) ConfigureNetwork(restored inet.Stack) error {
	l.stack = restored.(*netstack.Stack).Stack
	return nil
}

func (l *virtualLink) addTo(s *stack.Stack) error {
	l.stack = s
	id := s.NextNICID()
	options := stack.NICOptions{Name: "eth0", DeliverLinkPackets: true, MinMTU: nic.MTU, MaxMTU: nic.MTU}
	err := nic.Failure(
		s.CreateNICWithOptions(id, &eth0{Device: l.device}, options),
		s.AddProtocolAddress(id, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: ownAddress}, stack.AddressProperties{}),
	)
	s.AddRoute(tcpip.Route{Destination: ownAddress.Subnet(), NIC: id})
	s.AddRoute(tcpip.Route{Destination: header.IPv4EmptySubnet, Gateway: tcpip.AddrFrom4(guest.GatewayAddress), NIC: id})
	return err
}

func (l *virtualLink) receive() {
	for {
		messages, err := l.device.Receive()
		if err != nil {
			return // Neither a server nor a launcher is left.
		}
		l.deliver(messages)
	}
}

// deliver takes over some messages. It processes their TCP segments together, which then get one acknowledgement.
func (l *virtualLink) deliver(messages []*buffer.View) {
	l.delivering.Lock()
	defer l.delivering.Unlock()
	batch := tcp.BeginBatch(l.stack)
	for _, message := range messages {
		if string(message.AsSlice()) != nic.NewGateway {
			l.device.Deliver(message)
			continue
		}
		message.Release()
		batch.End() // The resets wait for each connection's lock.
		l.resetConnections()
		batch = tcp.BeginBatch(l.stack)
	}
	batch.End()
}

// resetConnections ends those that went through a gateway which no longer knows them.
// They may end in any network namespace, by way of address translation.
func (*virtualLink) resetConnections() {
	stacks := stack.All()
	inside := addressesOf(stacks)
	translations := make(map[stack.TransportEndpointID]stack.TransportEndpointID)
	for _, s := range stacks {
		maps.Copy(translations, s.IPTables().TranslatedTCP())
	}
	for _, s := range stacks {
		for _, endpoint := range s.RegisteredEndpoints() {
			connection, ok := endpoint.(*tcp.Endpoint)
			if !ok {
				continue
			}
			onLink := translate(connection.Info().(*stack.TransportEndpointInfo).ID, translations)
			if onLink.LocalAddress == ownAddress.Address && !inside[onLink.RemoteAddress] {
				connection.ResetByPeer()
			}
		}
	}
}

// translate follows a connection through all its translations, of which Docker within Docker has two.
func translate(id stack.TransportEndpointID, translations map[stack.TransportEndpointID]stack.TransportEndpointID) stack.TransportEndpointID {
	const mostSteps = 8 // A guest can make a circle.
	for range mostSteps {
		next, ok := translations[id]
		if !ok {
			break
		}
		id = next
	}
	return id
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

// eth0 is the virtual link as a stack's device. It is saved, with all that the guest
// has set on it, and a restore joins it to the new sentry's virtual link.
type eth0 struct {
	*nic.Device
	dispatcher stack.NetworkDispatcher
}

// Attach implements stack.LinkEndpoint.
func (e *eth0) Attach(dispatcher stack.NetworkDispatcher) {
	e.dispatcher = dispatcher
	e.Device.Attach(dispatcher)
}

// Capabilities implements stack.LinkEndpoint.
func (e *eth0) Capabilities() stack.LinkEndpointCapabilities {
	return e.Device.Capabilities() | stack.CapabilityLateAcks
}

// linkKey finds the virtual link in the context of a restore.
type linkKey struct{}

func init() { state.Register((*eth0)(nil)) }

func (*eth0) StateTypeName() string { return "ramet.eth0" }

func (*eth0) StateFields() []string { return []string{"dispatcher"} }

func (e *eth0) StateSave(sink state.Sink) { sink.Save(0, &e.dispatcher) }

func (e *eth0) StateLoad(ctx context.Context, source state.Source) {
	e.Device = ctx.Value(linkKey{}).(*virtualLink).device
	source.Load(0, &e.dispatcher)
	source.AfterLoad(func() { e.Device.Attach(e.dispatcher) })
}
