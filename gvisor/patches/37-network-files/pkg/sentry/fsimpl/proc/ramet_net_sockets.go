package proc

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// writeSockets lists the sockets of the namespace that belong in a file such as tcp or udp6.
func (f *netFile) writeSockets(ctx context.Context, buf *bytes.Buffer) {
	addresses := "local_address rem_address  "
	if strings.HasSuffix(f.name, "6") {
		addresses = "local_address                         remote_address                       "
	}
	fmt.Fprintf(buf, "  sl  %s st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode", addresses)
	if !strings.HasPrefix(f.name, "tcp") {
		buf.WriteString(" ref pointer drops")
	}
	buf.WriteByte('\n')
	records := kernel.KernelFromContext(ctx).ListSockets()
	slices.SortFunc(records, func(a, b *kernel.SocketRecord) int { return cmp.Compare(a.ID, b.ID) })
	for _, record := range records {
		if !record.Sock.TryIncRef() {
			continue
		}
		if s, ok := record.Sock.Impl().(socket.Socket); ok && listName(s) == f.name {
			f.writeSocket(ctx, buf, record, s)
		}
		record.Sock.DecRef(ctx)
	}
}

// listName returns the name of the file that lists a socket.
func listName(s socket.Socket) string {
	family, kind, protocol := s.Type()
	var name string
	switch {
	case kind == linux.SOCK_STREAM:
		name = "tcp"
	case kind == linux.SOCK_RAW:
		name = "raw"
	case protocol == int(header.UDPProtocolNumber):
		name = "udp"
	}
	switch family {
	case linux.AF_INET:
		return name
	case linux.AF_INET6:
		return name + "6"
	}
	return ""
}

func (f *netFile) writeSocket(ctx context.Context, buf *bytes.Buffer, record *kernel.SocketRecord, s socket.Socket) {
	endpoint := f.stack.EndpointIn(s)
	if endpoint == nil {
		return
	}
	// A call that fails leaves zeros, which is what Linux lists then.
	local, _ := endpoint.GetLocalAddress()
	remote, _ := endpoint.GetRemoteAddress()
	unsent, _ := endpoint.GetSockOptInt(tcpip.SendQueueSizeOption)
	unread, _ := endpoint.GetSockOptInt(tcpip.ReceiveQueueSizeOption)
	stat, _ := record.Sock.Stat(ctx, vfs.StatOptions{Mask: linux.STATX_UID | linux.STATX_INO})
	family, kind, _ := s.Type()
	state := s.State()
	if state == 0 {
		state = linux.TCP_CLOSE
	}
	if state == linux.TCP_CLOSE && (kind == linux.SOCK_STREAM || (kind == linux.SOCK_DGRAM && local.Port == 0)) {
		return // Linux lists a socket only while packets can reach it.
	}
	owner := auth.KUID(stat.UID).In(auth.CredentialsFromContext(ctx).UserNamespace).OrOverflow()
	fmt.Fprintf(buf, "%4d: %s %s %02X %08X:%08X 00:00000000 00000000 %5d        0 %d %d 0000000000000000 0",
		record.ID, hexAddress(family, local), hexAddress(family, remote), state, max(unsent, 0), max(unread, 0), owner, stat.Ino, record.Sock.ReadRefs()-1)
	if kind == linux.SOCK_STREAM {
		buf.WriteString(" 0 0 0 -1")
	}
	buf.WriteByte('\n')
}

// hexAddress prints an address as words in the machine's byte order.
func hexAddress(family int, address tcpip.FullAddress) string {
	size := header.IPv4AddressSize
	if family == linux.AF_INET6 {
		size = header.IPv6AddressSize
	}
	raw := make([]byte, size)
	if size > address.Addr.Len() && address.Addr.Len() != 0 { // It is mapped from IPv4.
		copy(raw[10:], "\xff\xff")
		copy(raw[12:], address.Addr.AsSlice())
	} else {
		copy(raw, address.Addr.AsSlice())
	}
	var text string
	for word := range slices.Chunk(raw, 4) {
		text += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", text, address.Port)
}
