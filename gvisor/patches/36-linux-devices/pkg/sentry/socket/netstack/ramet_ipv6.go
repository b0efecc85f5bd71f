package netstack

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// IPv6Disabled reports whether a device is without IPv6.
func (s *Stack) IPv6Disabled(id tcpip.NICID) bool {
	enabled, err := s.Stack.NICNetworkProtocolEnabled(id, header.IPv6ProtocolNumber)
	return err != nil || !enabled
}

// SetIPv6Disabled takes IPv6 from a device, with its addresses and routes, or gives it back.
func (s *Stack) SetIPv6Disabled(ctx context.Context, id tcpip.NICID, disabled bool) error {
	s.linkMu.Lock()
	defer s.linkMu.Unlock()
	addresses := s.Stack.AllAddressInfo()[id]
	if err := s.Stack.SetNICNetworkProtocolEnabled(id, header.IPv6ProtocolNumber, !disabled); err != nil {
		return syserr.TranslateNetstackError(err).ToError()
	}
	if disabled {
		s.removeIPv6Addrs(ctx, id, addresses)
		return nil
	}
	if !s.Stack.CheckNIC(id) {
		return nil
	}
	return s.addrconfInitAutoAddrs(ctx, id).ToError()
}
