package upstream

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// isOwnAddress asks the kernel where a packet for an address would go, which
// covers every interface, at this moment. If it cannot say, the address counts as the host's.
func isOwnAddress(address netip.Addr) bool {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	type message struct {
		Header      unix.NlMsghdr
		Route       unix.RtMsg
		Attribute   unix.RtAttr
		Destination [4]byte
	}
	request, _ := binary.Append(nil, binary.NativeEndian, message{
		Header:      unix.NlMsghdr{Len: uint32(binary.Size(message{})), Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST},
		Route:       unix.RtMsg{Family: unix.AF_INET, Dst_len: 32},
		Attribute:   unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.RTA_DST},
		Destination: address.As4(),
	})
	if _, err := unix.Write(fd, request); err != nil {
		return true
	}
	var answer message
	raw := make([]byte, 512)
	if _, err := unix.Read(fd, raw); err != nil {
		return true
	}
	_, _ = binary.Decode(raw, binary.NativeEndian, &answer) // It is long enough.
	if answer.Header.Type == unix.NLMSG_ERROR {
		failure := unix.Errno(-int32(binary.NativeEndian.Uint32(raw[unix.SizeofNlMsghdr:])))
		noRoute := []unix.Errno{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL}
		return !slices.Contains(noRoute, failure)
	}
	return answer.Route.Type == unix.RTN_LOCAL || answer.Route.Type == unix.RTN_BROADCAST
}
