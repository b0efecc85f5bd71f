package stack

import "gvisor.dev/gvisor/pkg/tcpip"

// FindRestoredRoute is FindRoute for a connection that was loaded. Routes are not saved, and a connection may have
// lost its own. It then gets one like that which it had: through a device that is down, or to nowhere.
func (s *Stack) FindRestoredRoute(id tcpip.NICID, local, remote tcpip.Address, protocol tcpip.NetworkProtocolNumber, multicastLoop bool) (*Route, tcpip.Error) {
	route, err := s.FindRoute(id, local, remote, protocol, multicastLoop)
	if err == nil {
		return route, nil
	}
	table := s.GetRouteTable()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, entry := range table {
		device, ok := s.nics[entry.NIC]
		if !ok || !entry.Destination.Contains(remote) {
			continue
		}
		if address := s.getAddressEP(device, local, remote, entry.SourceHint, protocol); address != nil {
			return makeRoute(protocol, entry.Gateway, local, remote, device, device, address, s.handleLocal, multicastLoop, entry.MTU), nil
		}
	}
	if s.loopbackNIC == nil {
		return nil, err
	}
	// Without an address of its own, a route sends nothing.
	return makeRouteInner(protocol, local, remote, s.loopbackNIC, s.loopbackNIC, nil, PacketOut, 0), nil
}
