package ipv4

import (
	"math"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/internal/fragmentation"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

func isFragment(h header.IPv4) bool {
	return h.More() || h.FragmentOffset() != 0
}

// reassemble returns a fragment's whole packet once it has arrived, and otherwise nil. The caller releases the packet.
// Rules and address translation need it whole, since only the first fragment has the ports.
func (e *endpoint) reassemble(h header.IPv4, fragment *stack.PacketBuffer) *stack.PacketBuffer {
	first := h.FragmentOffset()
	size := fragment.Data().Size()
	if size == 0 || int(first)+size > header.IPv4MaximumPayloadSize {
		return nil
	}
	fragment.NICID = e.nic.ID()
	id := fragmentation.FragmentID{
		Source:      h.SourceAddress(),
		Destination: h.DestinationAddress(),
		ID:          uint32(h.ID()),
		Protocol:    h.Protocol(),
	}
	whole, protocol, ready, err := e.protocol.fragmentation.Process(id, first, first+uint16(size)-1, h.More(), h.Protocol(), fragment)
	if err != nil || !ready {
		return nil
	}
	wholeHeader := header.IPv4(whole.NetworkHeader().Slice())
	length := len(wholeHeader) + whole.Data().Size()
	if length > math.MaxUint16 {
		whole.DecRef()
		return nil
	}
	wholeHeader.SetTotalLength(uint16(length))
	wholeHeader.SetFlagsFragmentOffset(0, 0)
	wholeHeader.SetChecksum(0)
	wholeHeader.SetChecksum(^wholeHeader.CalculateChecksum())
	e.protocol.parseTransport(whole, tcpip.TransportProtocolNumber(protocol))
	return whole
}

// writeThroughRules sends a packet whose header a raw socket has written. The chain OUTPUT applies to it as to any other.
func (e *endpoint) writeThroughRules(r *stack.Route, pkt *stack.PacketBuffer) tcpip.Error {
	if !e.protocol.stack.IPTables().Modified() {
		return e.writePacketPostRouting(r, pkt, true /* headerIncluded */)
	}
	if h := header.IPv4(pkt.NetworkHeader().Slice()); !isFragment(h) {
		e.protocol.parseTransport(pkt, h.TransportProtocol())
	}
	return e.writePacket(r, pkt)
}
