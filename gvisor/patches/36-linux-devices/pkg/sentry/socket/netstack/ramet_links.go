package netstack

import (
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netlink/nlmsg"
	"gvisor.dev/gvisor/pkg/syserr"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// attributes are those of a netlink message, by type.
type attributes = map[uint16]nlmsg.BytesView

func linkFlags(device *stack.NICInfo) uint32 {
	flags := nicStateFlagsToLinux(device.Flags)
	if device.ARPHardwareType == header.ARPHardwareEther {
		flags |= linux.IFF_BROADCAST
	}
	return flags
}

func linkStats(device *stack.NICInfo) inet.StatDev {
	return inet.StatDev{
		0:  device.Stats.Rx.Bytes.Value(),
		1:  device.Stats.Rx.Packets.Value(),
		8:  device.Stats.Tx.Bytes.Value(),
		9:  device.Stats.Tx.Packets.Value(),
		11: device.Stats.TxPacketsDroppedNoBufferSpace.Value(),
	}
}

// checkLinkAttributes refuses a name that Linux would, and any option of a bridge that is not off.
func checkLinkAttributes(link attributes) *syserr.Error {
	if name, ok := link[linux.IFLA_IFNAME]; ok && !isLinkName(name.String()) {
		return syserr.ErrInvalidArgument
	}
	kind, data, err := kindAndData(link)
	if err != nil || kind == "veth" {
		return err
	}
	for _, value := range data {
		if slices.ContainsFunc(value, func(b byte) bool { return b != 0 }) {
			return syserr.ErrNotSupported
		}
	}
	return nil
}

func isLinkName(name string) bool {
	return len(name) < linux.IFNAMSIZ && name != "." && name != ".." && !strings.ContainsAny(name, "/: \t\n\x00")
}

func kindAndData(link attributes) (string, attributes, *syserr.Error) {
	info, ok := nlmsg.AttrsView(link[linux.IFLA_LINKINFO]).Parse()
	if !ok {
		return "", nil, syserr.ErrInvalidArgument
	}
	kind := info[linux.IFLA_INFO_KIND]
	data, ok := nlmsg.AttrsView(info[linux.IFLA_INFO_DATA]).Parse()
	if !ok {
		return "", nil, syserr.ErrInvalidArgument
	}
	delete(info, linux.IFLA_INFO_KIND)
	delete(info, linux.IFLA_INFO_DATA)
	if len(info) > 0 { // Such as the options of a bridge's port.
		return "", nil, syserr.ErrNotSupported
	}
	return kind.String(), data, nil
}

// checkMoveAndName refuses a change that would fail half way, or give two devices one name.
func checkMoveAndName(id tcpip.NICID, device *stack.NICInfo, link attributes, from, to *Stack) *syserr.Error {
	if to != from && (device.Flags.Loopback || device.Kind == "bridge") {
		return syserr.ErrInvalidArgument
	}
	if to != from && to.Stack.NICByName(device.Name) != 0 {
		return syserr.ErrExists
	}
	name, renames := link[linux.IFLA_IFNAME]
	if !renames {
		return nil
	}
	if name.String() == "" {
		return syserr.ErrInvalidArgument
	}
	if owner := to.Stack.NICByName(name.String()); owner != 0 && (to != from || owner != id) {
		return syserr.ErrExists
	}
	return nil
}

// targetNamespace returns the namespace that a request names, with a reference, or nil if it names none.
func targetNamespace(ctx context.Context, link attributes) (*inet.Namespace, *syserr.Error) {
	namespace, err := findNamespace(kernel.TaskFromContext(ctx), link)
	if namespace == nil {
		return nil, err
	}
	if !namespace.HasCapability(ctx, linux.CAP_NET_ADMIN) {
		namespace.DecRef(ctx)
		return nil, syserr.ErrNotPermittedNet
	}
	return namespace, nil
}

func findNamespace(t *kernel.Task, link attributes) (*inet.Namespace, *syserr.Error) {
	value, byFD := link[linux.IFLA_NET_NS_FD]
	if !byFD {
		value = link[linux.IFLA_NET_NS_PID]
	}
	if value == nil {
		return nil, nil
	}
	number, ok := value.Int32()
	if !ok || t == nil {
		return nil, syserr.ErrInvalidArgument
	}
	if byFD {
		namespace, err := t.NetworkNamespaceByFD(number)
		return namespace, syserr.FromError(err)
	}
	owner := t.PIDNamespace().TaskWithID(kernel.ThreadID(number))
	if owner == nil {
		return nil, syserr.ErrNoProcess
	}
	namespace := owner.GetNetworkNamespace()
	if namespace == nil {
		return nil, syserr.ErrNoProcess
	}
	return namespace, nil
}

// checkRoute refuses a route that the stack's one table could not follow.
func checkRoute(route *inet.Route) *syserr.Error {
	if route.SrcLen != 0 || route.TOS != 0 || (route.Table != linux.RT_TABLE_UNSPEC && route.Table != linux.RT_TABLE_MAIN) {
		return syserr.ErrNotSupported
	}
	size := header.IPv4AddressSize
	if route.Family == linux.AF_INET6 {
		size = header.IPv6AddressSize
	}
	if int(route.DstLen) > 8*size || (route.SrcAddr != nil && len(route.SrcAddr) != size) {
		return syserr.ErrInvalidArgument
	}
	return nil
}

// isFull reports whether the stack has as many addresses and routes as fit in the buffer of a netlink socket.
func (s *Stack) isFull() bool {
	const most = 2048
	count := len(s.Stack.GetRouteTable())
	for _, addresses := range s.Stack.AllAddresses() {
		count += len(addresses)
	}
	return count >= most
}

func routeScope(route tcpip.Route) uint8 {
	if route.Gateway.Unspecified() {
		return linux.RT_SCOPE_LINK
	}
	return linux.RT_SCOPE_UNIVERSE
}
