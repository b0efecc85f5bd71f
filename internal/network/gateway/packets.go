package gateway

import (
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

func fromStack(address tcpip.Address) netip.Addr { return netip.AddrFrom4(address.As4()) }

func toStack(address netip.Addr) tcpip.Address { return tcpip.AddrFrom4(address.As4()) }

// isAcceptable reports whether a packet is well formed, unfragmented, and from the guest's own address.
func isAcceptable(packet header.IPv4) bool {
	if !packet.IsValid(len(packet)) {
		return false
	}
	// Nothing needs fragments at this MTU, and the gateway would have to store them.
	if packet.More() || packet.FragmentOffset() != 0 {
		return false
	}
	return fromStack(packet.SourceAddress()) == guestAddress
}

func isEchoRequest(icmp header.IPv4) bool {
	body := icmp.Payload()
	return len(body) > 0 && header.ICMPv4Type(body[0]) == header.ICMPv4Echo
}

// ipHeader returns the header of a packet for the guest.
func ipHeader(protocol tcpip.TransportProtocolNumber, from netip.Addr, payloadSize int) header.IPv4 {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + payloadSize),
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     toStack(from),
		DstAddr:     toStack(guestAddress),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

// sendDatagram sends the guest a datagram, or drops it if the link is full.
func (l *virtualLink) sendDatagram(key udpKey, payload []byte) {
	udp := make(header.UDP, header.UDPMinimumSize)
	size := len(udp) + len(payload)
	udp.Encode(&header.UDPFields{SrcPort: key.remote.Port(), DstPort: key.guestPort, Length: uint16(size)})
	l.device.Send(ipHeader(header.UDPProtocolNumber, key.remote.Addr(), size), udp, payload)
}

// quoted returns as much of a packet as an ICMP error must quote for the sender to find its socket.
func quoted(packet header.IPv4) header.IPv4 {
	size := min(len(packet), int(packet.HeaderLength())+8)
	return slices.Clone(packet[:size])
}

// unreachable returns the ICMP error that makes the guest's program fail at once.
func unreachable(packet header.IPv4, code header.ICMPv4Code) []byte {
	icmp := header.ICMPv4(append(make([]byte, header.ICMPv4MinimumSize), quoted(packet)...))
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	return append(ipHeader(header.ICMPv4ProtocolNumber, gatewayAddress, len(icmp)), icmp...)
}
