package netstack

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// Neighbor is an entry of a device's ARP or NDP cache.
type Neighbor struct {
	Family      uint8
	Device      int32
	Address     tcpip.Address
	LinkAddress tcpip.LinkAddress
	// State is one of Linux's NUD_ constants.
	State uint16
}

func linuxNeighborState(state stack.NeighborState) uint16 {
	return map[stack.NeighborState]uint16{
		stack.Incomplete:  0x01,
		stack.Reachable:   0x02,
		stack.Stale:       0x04,
		stack.Delay:       0x08,
		stack.Probe:       0x10,
		stack.Unreachable: 0x20,
		stack.Static:      0x80,
	}[state]
}

// Neighbors lists the neighbors of all devices.
func (s *Stack) Neighbors() []Neighbor {
	var all []Neighbor
	for _, device := range s.InterfaceIDs() {
		all = append(all, s.neighborsOf(device, linux.AF_INET, header.IPv4ProtocolNumber)...)
		all = append(all, s.neighborsOf(device, linux.AF_INET6, header.IPv6ProtocolNumber)...)
	}
	return all
}

func (s *Stack) neighborsOf(device int32, family uint8, protocol tcpip.NetworkProtocolNumber) []Neighbor {
	entries, _ := s.Stack.Neighbors(tcpip.NICID(device), protocol) // Some devices have no cache.
	var neighbors []Neighbor
	for _, entry := range entries {
		neighbors = append(neighbors, Neighbor{
			Family:      family,
			Device:      device,
			Address:     entry.Addr,
			LinkAddress: entry.LinkAddr,
			State:       linuxNeighborState(entry.State),
		})
	}
	return neighbors
}
