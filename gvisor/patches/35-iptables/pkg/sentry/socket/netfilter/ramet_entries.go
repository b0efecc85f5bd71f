package netfilter

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// appendEntry4 lists a rule as the guest wrote it. iptables reads a whole table in order to change one rule,
// and compares bytes in order to find one, so whatever a listing lost would change the rules.
func appendEntry4(entries *linux.KernelIPTGetEntries, info *linux.IPTGetinfo, written string) {
	var entry linux.KernelIPTEntry
	entry.Elems = entry.Entry.UnmarshalUnsafe([]byte(written))
	entry.Entry.Counters = linux.XTCounters{}
	entries.Entrytable = append(entries.Entrytable, entry)
	entries.Size += uint32(len(written))
	info.NumEntries++
}

// appendEntry6 is appendEntry4 for IPv6.
func appendEntry6(entries *linux.KernelIP6TGetEntries, info *linux.IPTGetinfo, written string) {
	var entry linux.KernelIP6TEntry
	entry.Elems = entry.Entry.UnmarshalUnsafe([]byte(written))
	entry.Entry.Counters = linux.XTCounters{}
	entries.Entrytable = append(entries.Entrytable, entry)
	entries.Size += uint32(len(written))
	info.NumEntries++
}

// rejections has the answers of REJECT that the stack can send, but that gVisor's parser refuses.
var rejections = map[uint32]stack.RejectIPv4WithICMPType{
	linux.IPT_ICMP_NET_UNREACHABLE:  stack.RejectIPv4WithICMPNetUnreachable,
	linux.IPT_ICMP_HOST_UNREACHABLE: stack.RejectIPv4WithICMPHostUnreachable,
	linux.IPT_ICMP_NET_PROHIBITED:   stack.RejectIPv4WithICMPNetProhibited,
	linux.IPT_ICMP_HOST_PROHIBITED:  stack.RejectIPv4WithICMPHostProhibited,
	linux.IPT_ICMP_ADMIN_PROHIBITED: stack.RejectIPv4WithICMPAdminProhibited,
}

// unmarshalEnforcedTarget accepts a target only if the stack carries it out.
func unmarshalEnforcedTarget(entry linux.XTEntryTarget, filter stack.IPHeaderFilter, buf []byte) (target, *syserr.Error) {
	switch entry.Name.String() {
	case CTTargetName:
		return nil, syserr.ErrNotSupported
	case SNATTargetName, DNATTargetName:
		// The parsers ask for a protocol with ports, but the stack also translates addresses alone.
		if !filter.CheckProtocol {
			filter.Protocol = header.TCPProtocolNumber
		}
	}
	return unmarshalTarget(entry, filter, buf)
}
