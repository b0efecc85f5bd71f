// Package remote stands in for services on other hosts: an object store, and the network's way to them.
package remote

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a proxy on loopback whose connections share a bandwidth in each direction, and are delayed.
// It has no loss and no slow start.
type Link struct {
	net.Listener
	target    string
	roundTrip time.Duration
	up, down  direction
}

// direction is one way of a link, which carries one packet at a time.
type direction struct {
	bytesPerSecond int64
	bytes          atomic.Int64

	mu     sync.Mutex
	freeAt time.Time
}

// NewLink leads to a target's address. The caller closes it.
func NewLink(target string, bitsPerSecond int64, roundTrip time.Duration) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{Listener: listener, target: target, roundTrip: roundTrip}
	l.up.bytesPerSecond = bitsPerSecond / 8
	l.down.bytesPerSecond = bitsPerSecond / 8
	go l.serve()
	return l, nil
}

// Downloaded returns how many bytes have come from the target so far.
func (l *Link) Downloaded() int64 { return l.down.bytes.Load() }

func (l *Link) serve() {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		go l.connect(client)
	}
}

func (l *Link) connect(client net.Conn) {
	defer client.Close()
	time.Sleep(l.roundTrip) // This is TCP's handshake.
	server, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	go func() {
		l.up.carry(server, client, l.roundTrip/2)
		_ = server.Close()
	}()
	l.down.carry(client, server, l.roundTrip/2)
}

const (
	packetBytes = 64 << 10
	// windowPackets are on their way at most, which is more than one connection needs to fill the link.
	windowPackets = 32
)

type packet struct {
	buffer    *[packetBytes]byte
	length    int
	arrivesAt time.Time
}

var buffers = sync.Pool{New: func() any { return new([packetBytes]byte) }}

func (d *direction) carry(to, from net.Conn, delay time.Duration) {
	packets := make(chan packet, windowPackets)
	go func() {
		defer close(packets)
		for {
			buffer := buffers.Get().(*[packetBytes]byte)
			length, err := from.Read(buffer[:])
			if err != nil {
				return
			}
			packets <- packet{buffer: buffer, length: length, arrivesAt: d.send(length).Add(delay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.arrivesAt))
		if _, err := to.Write(p.buffer[:p.length]); err != nil {
			_ = from.Close() // This ends the packets.
		}
		buffers.Put(p.buffer)
	}
}

// send returns when some bytes will have left.
func (d *direction) send(bytes int) time.Time {
	d.bytes.Add(int64(bytes))
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); d.freeAt.Before(now) {
		d.freeAt = now
	}
	d.freeAt = d.freeAt.Add(time.Duration(int64(bytes) * int64(time.Second) / d.bytesPerSecond))
	return d.freeAt
}
