package stack

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

const (
	// maxDevices bounds the devices of one stack. Their list must fit in the buffer of a netlink socket.
	maxDevices = 400
	// maxStacks bounds the network namespaces.
	maxStacks = 1024
)

// HasRoomForStack reports whether another network namespace may be made.
func HasRoomForStack() bool {
	tracked.Lock()
	defer tracked.Unlock()
	return len(tracked.stacks) < maxStacks
}

func (n *nic) checkSend(pkt *PacketBuffer) tcpip.Error {
	if !n.Enabled() {
		return &tcpip.ErrNetworkUnreachable{}
	}
	if pkt.Size() == 0 { // The virtual link would take it for the end.
		return &tcpip.ErrMalformedHeader{}
	}
	return nil
}

// prepareToBePort checks that the device carries Ethernet frames, and takes it from its present bridge. The stack must be locked.
func (n *nic) prepareToBePort() tcpip.Error {
	if n.ARPHardwareType() != header.ARPHardwareEther {
		return &tcpip.ErrInvalidOptionValue{}
	}
	return n.leaveBridge()
}

func (n *nic) leaveBridge() tcpip.Error {
	bridge := n.Primary
	if bridge == nil {
		return nil
	}
	n.Primary = nil
	return bridge.NetworkLinkEndpoint.(CoordinatorNIC).DelNIC(n)
}

// LeaveBridge takes a device from its bridge, if it has one.
func (s *Stack) LeaveBridge(id tcpip.NICID) tcpip.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	device, ok := s.nics[id]
	if !ok {
		return &tcpip.ErrUnknownNICID{}
	}
	return device.leaveBridge()
}

// NICByName returns the id of a device, or 0 if there is none.
func (s *Stack) NICByName(name string) tcpip.NICID {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for id, device := range s.nics {
		if device.name == name {
			return id
		}
	}
	return 0
}

// DefaultForwarding reports whether a new device forwards a protocol.
func (s *Stack) DefaultForwarding(protocol tcpip.NetworkProtocolNumber) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, enabled := s.defaultForwardingEnabled[protocol]
	return enabled
}

// SetDefaultForwarding sets whether a new device forwards a protocol.
func (s *Stack) SetDefaultForwarding(protocol tcpip.NetworkProtocolNumber, enable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if enable {
		s.defaultForwardingEnabled[protocol] = struct{}{}
		return
	}
	delete(s.defaultForwardingEnabled, protocol)
}
