package gateway

import (
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// ipHeader begins a packet for the guest.
func ipHeader(protocol tcpip.TransportProtocolNumber, from netip.Addr, payloadSize int) header.IPv4 {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + payloadSize), TTL: 64, Protocol: uint8(protocol), SrcAddr: toStack(from), DstAddr: toStack(guestAddress),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

func (c *cable) sendDatagram(between ends, payload []byte) {
	udp := make(header.UDP, header.UDPMinimumSize)
	udp.Encode(&header.UDPFields{SrcPort: between.remote.Port(), DstPort: between.guestPort, Length: uint16(len(udp) + len(payload))})
	c.device.Send(ipHeader(header.UDPProtocolNumber, between.remote.Addr(), len(udp)+len(payload)), udp, payload)
}

// quoted is as much of a packet as tells its sender which socket it came from.
func quoted(packet header.IPv4) header.IPv4 {
	return slices.Clone(packet[:min(len(packet), int(packet.HeaderLength())+8)])
}

// unreachable makes the error that has a guest's program fail at once.
func unreachable(packet header.IPv4, code header.ICMPv4Code) []byte {
	icmp := header.ICMPv4(append(make([]byte, header.ICMPv4MinimumSize), quoted(packet)...))
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	return append(ipHeader(header.ICMPv4ProtocolNumber, gatewayAddress, len(icmp)), icmp...)
}
