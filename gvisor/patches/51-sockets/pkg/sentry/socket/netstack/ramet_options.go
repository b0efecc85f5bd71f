package netstack

import "gvisor.dev/gvisor/pkg/abi/linux"

// siocAtMark asks whether urgent data comes next, which it never does in netstack.
const siocAtMark = 0x8905

// isRefusedOption reports whether setsockopt must fail for an option that gVisor would accept and ignore.
// A program that believed in one of these would wait for ever, read the wrong bytes or trust the wrong peer.
// Options that are only hints, such as SO_PRIORITY, are still accepted.
func isRefusedOption(level, name int) bool {
	switch level {
	case linux.SOL_SOCKET:
		return isRefusedSocketOption(name)
	case linux.SOL_TCP:
		return isRefusedTCPOption(name)
	case linux.SOL_IP:
		return isRefusedIPOption(name)
	case linux.SOL_IPV6, linux.SOL_ICMPV6, linux.SOL_PACKET, linux.SOL_RAW:
		return false
	}
	// This includes SOL_UDP, by which QUIC libraries find out whether the kernel splits their datagrams.
	return true
}

func isRefusedSocketOption(name int) bool {
	switch name {
	case linux.SO_TYPE, linux.SO_ERROR, linux.SO_ACCEPTCONN, linux.SO_PROTOCOL, linux.SO_DOMAIN, linux.SO_PEERCRED, linux.SO_SNDLOWAT:
		return true // Linux does not let anybody set these.
	case linux.SO_ZEROCOPY, linux.SO_PEEK_OFF, linux.SO_TXTIME, linux.SO_BINDTOIFINDEX, linux.SO_PASSPIDFD,
		linux.SO_TIMESTAMPNS, linux.SO_TIMESTAMPNS_NEW, linux.SO_TIMESTAMPING, linux.SO_TIMESTAMPING_NEW,
		linux.SO_ATTACH_BPF, linux.SO_ATTACH_REUSEPORT_CBPF, linux.SO_ATTACH_REUSEPORT_EBPF:
		return true
	}
	return false
}

func isRefusedTCPOption(name int) bool {
	switch name {
	case linux.TCP_INFO, linux.TCP_MD5SIG, linux.TCP_MD5SIG_EXT, linux.TCP_SAVE_SYN,
		linux.TCP_REPAIR, linux.TCP_REPAIR_QUEUE, linux.TCP_REPAIR_OPTIONS, linux.TCP_REPAIR_WINDOW, linux.TCP_QUEUE_SEQ:
		return true
	}
	return false
}

func isRefusedIPOption(name int) bool {
	switch name {
	case linux.IP_ADD_SOURCE_MEMBERSHIP, linux.IP_DROP_SOURCE_MEMBERSHIP, linux.IP_BLOCK_SOURCE, linux.IP_UNBLOCK_SOURCE, linux.IP_MSFILTER,
		linux.MCAST_JOIN_SOURCE_GROUP, linux.MCAST_LEAVE_SOURCE_GROUP, linux.MCAST_BLOCK_SOURCE, linux.MCAST_UNBLOCK_SOURCE, linux.MCAST_MSFILTER,
		linux.IP_IPSEC_POLICY, linux.IP_XFRM_POLICY:
		return true
	}
	return false
}

// servedAs returns the option that stands for another. Netstack has one hop limit and one loop switch for the multicasts of both IP versions.
func (s *sock) servedAs(level, name int) (int, int) {
	if level != linux.SOL_IPV6 || s.family != linux.AF_INET6 || s.skType != linux.SOCK_DGRAM {
		return level, name
	}
	switch name {
	case linux.IPV6_MULTICAST_HOPS:
		return linux.SOL_IP, linux.IP_MULTICAST_TTL
	case linux.IPV6_MULTICAST_LOOP:
		return linux.SOL_IP, linux.IP_MULTICAST_LOOP
	}
	return level, name
}
