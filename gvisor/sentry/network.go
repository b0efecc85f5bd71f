package main

import (
	"context"
	"errors"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink/diag" // Each registers a kind of socket.
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink/route"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/netlink/uevent"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	_ "gvisor.dev/gvisor/pkg/sentry/socket/unix"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/loopback"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/icmp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/raw"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"ramet/internal/network/gateway/nic"
)

// networks makes the guest's network stacks: one at boot, and one for each
// network namespace that the guest creates. Only the first has the virtual link.
type networks struct {
	kernel *kernel.Kernel
	clock  *kernel.Timekeeper
}

func newNetwork(k *kernel.Kernel, clock *kernel.Timekeeper, users *auth.UserNamespace, outside *virtualLink) (*inet.Namespace, error) {
	creator := &networks{kernel: k, clock: clock}
	root, err := creator.CreateStack()
	if err != nil {
		return nil, err
	}
	s := root.(*netstack.Stack).Stack
	if err := startLoopback(s); err != nil {
		return nil, err
	}
	return inet.NewRootNamespace(root, creator, users), outside.addTo(s)
}

// CreateStack implements inet.NetworkStackCreator.
func (n *networks) CreateStack() (inet.Stack, error) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol, icmp.NewProtocol4, icmp.NewProtocol6},
		Clock:              n.clock,
		Stats:              netstack.Metrics,
		HandleLocal:        true,
		RawFactory:         raw.EndpointFactory{},
		DefaultIPTables:    netfilter.DefaultLinuxTables,

		AllowPacketEndpointWrite: true,
	})
	ttl := tcpip.DefaultTTLOption(netstack.DefaultTTL)
	err := nic.Failure(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true))),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPModerateReceiveBufferOption(true))),
		// Our patch holds back only the acknowledgements for which no sender is likely to wait.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPDelayedACKEnabled(true))),
		s.SetNetworkProtocolOption(ipv4.ProtocolNumber, &ttl),
		s.SetNetworkProtocolOption(ipv6.ProtocolNumber, &ttl),
	)
	guestStack := netstack.NewStack(s, n.kernel.UniqueID())
	return guestStack, errors.Join(err, addLoopback(s))
}

// addLoopback adds lo as Linux does in a new namespace: down, and without addresses.
func addLoopback(s *stack.Stack) error {
	options := stack.NICOptions{Name: "lo", Disabled: true, DeliverLinkPackets: true, MinMTU: header.IPv4MinimumMTU}
	return nic.Failure(s.CreateNICWithOptions(s.NextNICID(), ethernet.NewWithNetworkMTU(loopback.New()), options))
}

// startLoopback does for the first namespace what "ip link set lo up" does for the others.
func startLoopback(s *stack.Stack) error {
	id := s.NICByName("lo")
	v4 := tcpip.AddressWithPrefix{Address: header.IPv4Loopback, PrefixLen: 8}
	v6 := header.IPv6Loopback.WithPrefix()
	err := nic.Failure(
		s.EnableNIC(id),
		s.AddProtocolAddress(id, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: v4}, stack.AddressProperties{}),
		s.AddProtocolAddress(id, tcpip.ProtocolAddress{Protocol: ipv6.ProtocolNumber, AddressWithPrefix: v6}, stack.AddressProperties{}),
	)
	s.SetRouteTable([]tcpip.Route{{Destination: v4.Subnet(), NIC: id}, {Destination: v6.Subnet(), NIC: id}})
	return err
}

// The root network namespace keeps its creator, which is therefore saved with it.
func init() { state.Register((*networks)(nil)) }

func (*networks) StateTypeName() string { return "ramet.networks" }

func (*networks) StateFields() []string { return []string{"kernel", "clock"} }

func (n *networks) StateSave(sink state.Sink) {
	sink.Save(0, &n.kernel)
	sink.Save(1, &n.clock)
}

func (n *networks) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &n.kernel)
	source.Load(1, &n.clock)
}
