package gateway

import (
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/waiter"

	"ramet/internal/network/gateway/budget"
)

const (
	// A connection gets wide buffers once it has carried that much, if it is among the sandbox's first few to do so and the budget has room.
	maxWideConnections = 8
	wideBuffer         = 1 << 20
	narrowBuffer       = 128 << 10
	lookupBuffer       = 16 << 10
	// The stack counts only a write's bytes, but each write takes about a kilobyte. After this many small writes, the queue must drain.
	maxSmallWrites = 128
)

// buffers bound what the stack holds for one connection with a guest.
type buffers struct {
	claim *budget.Claim
	// wideConnections counts the sandbox's connections that have wide buffers.
	wideConnections *atomic.Int32

	mu   sync.Mutex
	size int64
	// carried counts the bytes since the connection last asked for wide buffers.
	carried  int64
	released bool

	// writing guards the count of writes, and of their bytes.
	writing         sync.Mutex
	writes, written int
}

func (g *guestConn) resizeLocked(size int64) {
	g.buffers.size = size
	g.endpoint.SocketOptions().SetSendBufferSize(size, true)
	g.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

// queued estimates the bytes in the stack's queues. The stack says only whether a queue is empty or full.
func (g *guestConn) queued() (bytes int64) {
	ready := g.endpoint.Readiness(waiter.ReadableEvents | waiter.WritableEvents)
	if ready&waiter.ReadableEvents != 0 {
		bytes += narrowBuffer
	}
	if ready&waiter.WritableEvents == 0 {
		bytes += narrowBuffer
	}
	return bytes
}

// widenIfBusy counts bytes that the connection has carried, and gives it wide buffers once it has earned them.
func (g *guestConn) widenIfBusy(bytes int) {
	b := &g.buffers
	b.mu.Lock()
	defer b.mu.Unlock()
	b.carried += int64(bytes)
	if b.size != narrowBuffer || b.carried < wideBuffer || b.released {
		return
	}
	b.carried = 0
	if b.wideConnections.Add(1) > maxWideConnections || !b.claim.GrowIfSpare(2*wideBuffer) {
		b.wideConnections.Add(-1)
		return
	}
	g.resizeLocked(wideBuffer)
}

func (b *buffers) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
	if b.size == wideBuffer {
		b.wideConnections.Add(-1)
		b.claim.Shrink(budget.Amount{budget.Memory: 2 * wideBuffer})
	}
}

func (g *guestConn) Write(p []byte) (n int, err error) {
	b := &g.buffers
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.writes >= maxSmallWrites && len(p) > 0 {
		if b.written < narrowBuffer {
			n, err = g.writeOnceEmpty(p[:1])
		}
		b.writes, b.written = 0, 0
	}
	if err == nil && n < len(p) {
		var rest int
		rest, err = g.TCPConn.Write(p[n:])
		n += rest
	}
	b.writes++
	b.written += n
	g.widenIfBusy(n)
	return n, err
}

// writeOnceEmpty writes a byte once the send queue has drained. It waits by shrinking
// the buffer to the smallest size at which the stack still wakes a writer.
func (g *guestConn) writeOnceEmpty(oneByte []byte) (int, error) {
	g.endpoint.SocketOptions().SetSendBufferSize(2, true)
	n, err := g.TCPConn.Write(oneByte)
	g.buffers.mu.Lock()
	defer g.buffers.mu.Unlock()
	g.endpoint.SocketOptions().SetSendBufferSize(g.buffers.size, true)
	return n, err
}
