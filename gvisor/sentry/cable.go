package main

import (
	"errors"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"ramet/internal/gateway/nic"
	"ramet/internal/guest"
)

// cable is the guest's eth0, which leads to the gateway.
type cable struct {
	device *nic.Device
	stack  *stack.Stack
	// delivering is held to keep packets out of a stack that is being saved.
	delivering sync.Mutex
}

var ownAddress = tcpip.AddressWithPrefix{Address: tcpip.AddrFrom4(guest.Address), PrefixLen: guest.PrefixLength}

func newCable(fd int) *cable { return &cable{device: nic.New(fd, 0)} }

// ConfigureNetwork implements inet.NetworkArgs. Devices are not saved, so a restore adds them again.
func (c *cable) ConfigureNetwork(restored inet.Stack) error {
	s := restored.(*netstack.Stack).Stack
	return errors.Join(addLoopback(s), c.addTo(s))
}

func (c *cable) addTo(s *stack.Stack) error {
	c.stack = s
	id := s.NextNICID()
	err := nic.Failure(
		s.CreateNICWithOptions(id, c.device, stack.NICOptions{Name: "eth0", DeliverLinkPackets: true}),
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
func (c *cable) resetConnections() {
	for _, endpoint := range c.stack.RegisteredEndpoints() {
		if connection, ok := endpoint.(*tcp.Endpoint); ok {
			id := connection.Info().(*stack.TransportEndpointInfo).ID
			if id.LocalAddress == ownAddress.Address && id.RemoteAddress != ownAddress.Address {
				connection.ResetByPeer()
			}
		}
	}
}
