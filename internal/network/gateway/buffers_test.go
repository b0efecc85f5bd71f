package gateway

import (
	"io"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"ramet/internal/network/gateway/budget"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/gateway/nic"
	"ramet/internal/network/upstream"
)

// connectedGuest returns both ends of a connection over a virtual link, whose guest is a stack in this process.
func connectedGuest(t *testing.T) (ours *guestConn, theirs io.ReadWriter, detach func()) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
	check(err)
	g := &gateway{budget: budget.New(budget.Amount{1 << 30, 100, 100})}
	g.host.Store(&hostConfig{Dialer: new(upstream.Dialer)})
	link := g.newVirtualLink(&control.NetworkConfig{SandboxID: "a", Disabled: true}, ends[0])
	t.Cleanup(link.close)

	device := nic.New(ends[1], 0)
	guest := stack.New(stack.Options{NetworkProtocols: []stack.NetworkProtocolFactory{ipv4.NewProtocol}, TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol}})
	t.Cleanup(guest.Destroy)
	t.Cleanup(device.Detach)
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: toStack(guestAddress).WithPrefix()}
	check(nic.Failure(guest.CreateNIC(deviceID, device), guest.AddProtocolAddress(deviceID, address, stack.AddressProperties{})))
	guest.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: deviceID}})
	go func() {
		for messages, err := device.Receive(); err == nil; messages, err = device.Receive() {
			for _, message := range messages {
				device.Deliver(message)
			}
		}
	}()
	listener, err := gonet.ListenTCP(guest, tcpip.FullAddress{Port: 7}, ipv4.ProtocolNumber)
	check(err)
	claim, err := link.account.Take(connectionCost, func(error) {})
	check(err)
	ours, err = link.dialGuest(t.Context(), netip.MustParseAddr("240.0.0.1"), 7, claim)
	check(err)
	theirs, err = listener.Accept()
	check(err)
	return ours, theirs, device.Detach
}

func TestATrickleArrivesWholeAndQueuesLittle(t *testing.T) {
	ours, theirs, detach := connectedGuest(t)
	const size = 20 * maxSmallWrites
	go func() {
		for i := 0; i < size; i += 2 {
			_, _ = ours.Write([]byte{byte(i), byte(i + 1)})
		}
	}()
	got := make([]byte, size)
	if _, err := io.ReadFull(theirs, got); err != nil {
		t.Fatal(err)
	}
	for i, b := range got {
		if b != byte(i) {
			t.Fatalf("byte %d is %d", i, b)
		}
	}

	// Nothing is acknowledged from here on, so all that is taken stays queued.
	detach()
	_ = ours.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	for queued := 0; ; queued++ {
		if _, err := ours.Write([]byte{1}); err != nil {
			break
		}
		if queued > 2*maxSmallWrites {
			t.Fatalf("%d writes are queued", queued)
		}
	}
}

func TestABusyConnectionGetsWideBuffers(t *testing.T) {
	ours, theirs, _ := connectedGuest(t)
	go io.Copy(io.Discard, theirs) //nolint:errcheck // It ends with the stack.
	for _, want := range []int64{narrowBuffer, wideBuffer} {
		if _, err := ours.Write(make([]byte, wideBuffer/2)); err != nil {
			t.Fatal(err)
		}
		if got := ours.endpoint.SocketOptions().GetSendBufferSize(); got != want {
			t.Errorf("its buffer has %d bytes, and should have %d", got, want)
		}
	}
}
