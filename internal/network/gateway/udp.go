package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"ramet/internal/network/traffic"
	"ramet/internal/network/upstream"
)

// udpIdleTimeout is how long a UDP flow stays open without traffic.
const udpIdleTimeout = 30 * time.Second

// udpKey tells one of a guest's UDP flows from the others.
type udpKey struct {
	guestPort uint16
	remote    netip.AddrPort
}

type udpFlow struct {
	*flow
	key udpKey
	// socket is nil if the flow leads to a member of the private network.
	socket *net.UDPConn
	// firstPacket is the beginning of the flow's first packet, for an ICMP error to quote.
	firstPacket header.IPv4
	active      atomic.Bool
}

func (l *virtualLink) handleDatagram(packet header.IPv4) {
	datagram := header.UDP(packet.Payload())
	if len(datagram) < header.UDPMinimumSize || int(datagram.Length()) != len(datagram) || datagram.DestinationPort() == 0 {
		return
	}
	key := udpKey{
		guestPort: datagram.SourcePort(),
		remote:    netip.AddrPortFrom(fromStack(packet.DestinationAddress()), datagram.DestinationPort()),
	}
	if isForResolver(key.remote) {
		l.serveDNSOverUDP(key, slices.Clone(datagram.Payload()))
		return
	}
	l.mu.Lock()
	f := l.udpFlows[key]
	l.mu.Unlock()
	if f == nil || f.ctx.Err() != nil {
		f = l.openUDPFlow(key, packet)
	}
	if f == nil {
		l.device.Send(unreachable(packet, header.ICMPv4PortUnreachable))
		return
	}
	f.send(datagram.Payload())
}

// openUDPFlow logs the reason and returns nil if the flow is refused or fails.
func (l *virtualLink) openUDPFlow(key udpKey, packet header.IPv4) *udpFlow {
	opened := l.openFlow(traffic.UDP, key.remote)
	if opened == nil {
		return nil
	}
	f := &udpFlow{flow: opened, key: key, firstPacket: quoted(packet)}
	if f.peer == nil {
		if err := f.openSocket(); err != nil {
			f.logAttempt(traffic.Failed, upstream.Explain(err))
			f.close()
			return nil
		}
	}
	l.mu.Lock()
	l.udpFlows[key] = f
	l.mu.Unlock()
	go f.closeWhenIdle()
	return f
}

func (f *udpFlow) openSocket() error {
	address := netip.AddrPortFrom(f.target.Addr, f.target.Port)
	socket, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	f.socket = socket
	context.AfterFunc(f.ctx, func() { _ = socket.Close() })
	f.claim.Watch(func() int64 { return queuedIn(socket) })
	go f.receive()
	return nil
}

// send drops a datagram that exceeds the bandwidth, as a router would.
func (f *udpFlow) send(payload []byte) {
	f.active.Store(true)
	if !f.link.throttle.Sending.AllowN(time.Now(), len(payload)) {
		return
	}
	f.count(traffic.Amount{Sent: int64(len(payload))})
	if f.peer != nil {
		from := netip.AddrPortFrom(f.ownAddress, f.key.guestPort)
		f.peer.sendDatagram(udpKey{guestPort: f.key.remote.Port(), remote: from}, payload)
		return
	}
	if _, err := f.socket.Write(payload); errors.Is(err, unix.ECONNREFUSED) {
		f.reportClosedPort()
	}
}

func (f *udpFlow) reportClosedPort() {
	f.link.device.Send(unreachable(f.firstPacket, header.ICMPv4PortUnreachable))
}

const maxDatagram = 1<<16 - 1 - header.IPv4MinimumSize - header.UDPMinimumSize

var datagramBuffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// receive passes datagrams to the guest until the socket is closed. It holds no buffer while it waits.
func (f *udpFlow) receive() {
	raw, err := f.socket.SyscallConn()
	if err != nil {
		return
	}
	for {
		if err := raw.Read(f.receiveOne); err != nil {
			return
		}
	}
}

// receiveOne reports whether the socket had anything to read.
func (f *udpFlow) receiveOne(fd uintptr) bool {
	buffer := datagramBuffers.Get().(*[maxDatagram]byte)
	defer datagramBuffers.Put(buffer)
	n, err := unix.Read(int(fd), buffer[:])
	switch {
	case err == unix.EAGAIN:
		return false
	case err == unix.ECONNREFUSED:
		f.reportClosedPort()
	case err == nil && f.link.throttle.Receiving.AllowN(time.Now(), n):
		f.active.Store(true)
		f.count(traffic.Amount{Received: int64(n)})
		f.link.sendDatagram(f.key, buffer[:n])
	}
	return true
}

func (f *udpFlow) closeWhenIdle() {
	f.waitUntilIdle()
	f.close()
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	if f.link.udpFlows[f.key] == f {
		delete(f.link.udpFlows, f.key)
	}
}

func (f *udpFlow) waitUntilIdle() {
	for {
		select {
		case <-time.After(udpIdleTimeout):
			if wasActive := f.active.Swap(false); !wasActive {
				return
			}
		case <-f.ctx.Done():
			return
		}
	}
}
