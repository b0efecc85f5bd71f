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

// datagramIdle is how long a UDP flow keeps its place without traffic.
const datagramIdle = 30 * time.Second

type datagramFlow struct {
	*flow
	ends ends
	// socket is nil towards a member of the link.
	socket *net.UDPConn
	// first is the beginning of its first packet, for an error to quote.
	first  header.IPv4
	active atomic.Bool
}

func (c *cable) takeDatagram(packet header.IPv4) {
	datagram := header.UDP(packet.Payload())
	if len(datagram) < header.UDPMinimumSize || int(datagram.Length()) != len(datagram) || datagram.DestinationPort() == 0 {
		return
	}
	between := ends{datagram.SourcePort(), netip.AddrPortFrom(fromStack(packet.DestinationAddress()), datagram.DestinationPort())}
	if isForResolver(between.remote) {
		c.takeLookup(between, slices.Clone(datagram.Payload()))
		return
	}
	c.mu.Lock()
	f := c.datagrams[between]
	c.mu.Unlock()
	if f == nil || f.ctx.Err() != nil {
		if f = c.openDatagrams(between, packet); f == nil {
			c.device.Send(unreachable(packet, header.ICMPv4PortUnreachable))
			return
		}
	}
	f.send(datagram.Payload())
}

func (c *cable) openDatagrams(between ends, packet header.IPv4) *datagramFlow {
	f := &datagramFlow{flow: c.openFlow(traffic.UDP, between.remote), ends: between, first: quoted(packet)}
	if f.flow == nil {
		return nil
	}
	if f.peer == nil {
		var err error
		if f.socket, err = net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(f.target.Addr, f.target.Port))); err != nil {
			f.note(traffic.Failed, upstream.Explain(err))
			f.close()
			return nil
		}
		context.AfterFunc(f.ctx, func() { _ = f.socket.Close() })
		f.claim.Watch(func() int64 { return queuedIn(f.socket) })
		go f.receive()
	}
	c.mu.Lock()
	c.datagrams[between] = f
	c.mu.Unlock()
	go f.expire()
	return f
}

// send drops what is past the bandwidth, as a router would.
func (f *datagramFlow) send(payload []byte) {
	f.active.Store(true)
	if !f.cable.throttle.Sending.AllowN(time.Now(), len(payload)) {
		return
	}
	f.count(traffic.Amount{Sent: int64(len(payload))})
	if f.peer != nil {
		from := netip.AddrPortFrom(f.from, f.ends.guestPort)
		f.peer.sendDatagram(ends{f.ends.remote.Port(), from}, payload)
	} else if _, err := f.socket.Write(payload); errors.Is(err, unix.ECONNREFUSED) {
		f.cable.device.Send(unreachable(f.first, header.ICMPv4PortUnreachable))
	}
}

const maxDatagram = 1<<16 - 1 - header.IPv4MinimumSize - header.UDPMinimumSize

var datagramBuffers = sync.Pool{New: func() any { return new([maxDatagram]byte) }}

// receive holds a buffer only while there is something to read.
func (f *datagramFlow) receive() {
	raw, err := f.socket.SyscallConn()
	for err == nil {
		err = raw.Read(func(fd uintptr) bool {
			buffer := datagramBuffers.Get().(*[maxDatagram]byte)
			defer datagramBuffers.Put(buffer)
			n, err := unix.Read(int(fd), buffer[:])
			if err == unix.ECONNREFUSED {
				f.cable.device.Send(unreachable(f.first, header.ICMPv4PortUnreachable))
			} else if err == nil && f.cable.throttle.Receiving.AllowN(time.Now(), n) {
				f.active.Store(true)
				f.count(traffic.Amount{Received: int64(n)})
				f.cable.sendDatagram(f.ends, buffer[:n])
			}
			return err != unix.EAGAIN
		})
	}
}

func (f *datagramFlow) expire() {
	for idle := false; !idle; {
		select {
		case <-time.After(datagramIdle):
			idle = !f.active.Swap(false)
		case <-f.ctx.Done():
			idle = true
		}
	}
	f.close()
	f.cable.mu.Lock()
	defer f.cable.mu.Unlock()
	if f.cable.datagrams[f.ends] == f {
		delete(f.cable.datagrams, f.ends)
	}
}
