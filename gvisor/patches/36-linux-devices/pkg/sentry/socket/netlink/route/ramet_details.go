package route

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/syserr"
)

// Linux's IFA_F_NODAD and IFA_F_PERMANENT, which hold for every address.
const (
	addressIsUnchecked = 0x02
	addressIsPermanent = 0x80
)

// The attributes NDA_DST and NDA_LLADDR.
const (
	neighborAddress     = 1
	neighborLinkAddress = 2
)

// putLinkStats adds a struct rtnl_link_stats64.
func putLinkStats(m *nlmsg.Message, stats inet.StatDev) {
	counters := [24]uint64{0: stats[1], 1: stats[9], 2: stats[0], 3: stats[8], 7: stats[11]}
	var encoded []byte
	for _, counter := range counters {
		encoded = binary.NativeEndian.AppendUint64(encoded, counter)
	}
	m.PutAttr(linux.IFLA_STATS64, primitive.AsByteSlice(encoded))
	m.PutAttr(linux.IFLA_TXQLEN, primitive.AllocateUint32(0))
}

func addressScope(a inet.InterfaceAddr, ofDevice uint8) uint8 {
	address, _ := netip.AddrFromSlice(a.Addr)
	if address.Is6() && address.IsLinkLocalUnicast() {
		return linux.RT_SCOPE_LINK
	}
	return ofDevice
}

// checkNewAddress refuses flags and lifetimes that the stack would not keep.
func checkNewAddress(view nlmsg.AttrsView) *syserr.Error {
	attributes, ok := view.Parse()
	if !ok {
		return syserr.ErrInvalidArgument
	}
	if _, ok := attributes[linux.IFA_LOCAL]; !ok {
		return syserr.ErrInvalidArgument
	}
	value := attributes[linux.IFA_FLAGS]
	if flags, _ := value.Uint32(); flags&^(addressIsUnchecked|addressIsPermanent) != 0 {
		return syserr.ErrNotSupported
	}
	forever := bytes.Repeat([]byte{0xff}, 8)
	if lifetimes, ok := attributes[linux.IFA_CACHEINFO]; ok && !bytes.HasPrefix(lifetimes, forever) {
		return syserr.ErrNotSupported
	}
	return nil
}

// mainTable leaves out the routes to loopback addresses, which Linux has in another table.
func mainTable(routes []inet.Route) []inet.Route {
	return slices.DeleteFunc(routes, func(route inet.Route) bool {
		destination, _ := netip.AddrFromSlice(route.DstAddr)
		return destination.IsLoopback()
	})
}

func dumpNeighbors(s *netlink.Socket, request *nlmsg.Message, ms *nlmsg.MessageSet) *syserr.Error {
	ms.Multi = true
	own, ok := s.Stack().(*netstack.Stack)
	if !ok {
		return nil
	}
	var family primitive.Uint8
	request.GetData(&family)
	for _, neighbor := range own.Neighbors() {
		if family != linux.AF_UNSPEC && uint8(family) != neighbor.Family {
			continue
		}
		m := ms.AddMessage(linux.NetlinkMessageHeader{Type: linux.RTM_NEWNEIGH})
		// This is a struct ndmsg.
		encoded := []byte{neighbor.Family, 0, 0, 0}
		encoded = binary.NativeEndian.AppendUint32(encoded, uint32(neighbor.Device))
		encoded = binary.NativeEndian.AppendUint16(encoded, neighbor.State)
		encoded = append(encoded, 0, linux.RTN_UNICAST)
		m.Put(primitive.AsByteSlice(encoded))
		m.PutAttr(neighborAddress, primitive.AsByteSlice(neighbor.Address.AsSlice()))
		if neighbor.LinkAddress != "" {
			m.PutAttr(neighborLinkAddress, primitive.AsByteSlice([]byte(neighbor.LinkAddress)))
		}
	}
	return nil
}
