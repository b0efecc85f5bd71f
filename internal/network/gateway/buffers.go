package gateway

import (
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/waiter"

	"ramet/internal/network/gateway/budget"
)

const (
	// A connection gets wide buffers once it has carried that much, if it is among a sandbox's first few and the budget has them to spare.
	wideConnections = 8
	wideBuffer      = 1 << 20
	narrowBuffer    = 128 << 10
	lookupBuffer    = 16 << 10
	// The stack counts only a write's bytes, while each takes about a kilobyte. So many small ones must leave before more are queued.
	maxSmallWrites = 128
)

// buffers bound what the stack holds for one connection with a guest.
type buffers struct {
	claim *budget.Claim
	// wideInUse is the sandbox's count.
	wideInUse *atomic.Int32

	mu            sync.Mutex
	size, carried int64
	released      bool

	// writing guards the count of writes, and of their bytes.
	writing         sync.Mutex
	writes, written int
}

func (g *guestConn) resizeLocked(size int64) {
	g.buffers.size = size
	g.endpoint.SocketOptions().SetSendBufferSize(size, true)
	g.endpoint.SocketOptions().SetReceiveBufferSize(size, true)
}

// queued estimates what the claim does not cover. The stack only says whether its queues are empty or full.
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

func (g *guestConn) noteCarried(bytes int) {
	b := &g.buffers
	b.mu.Lock()
	defer b.mu.Unlock()
	b.carried += int64(bytes)
	if b.size != narrowBuffer || b.carried < wideBuffer || b.released {
		return
	}
	b.carried = 0
	if b.wideInUse.Add(1) > wideConnections || !b.claim.GrowIfSpare(2*wideBuffer) {
		b.wideInUse.Add(-1)
		return
	}
	g.resizeLocked(wideBuffer)
}

func (b *buffers) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
	if b.size == wideBuffer {
		b.wideInUse.Add(-1)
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
	g.noteCarried(n)
	return n, err
}

// writeOnceEmpty waits by way of the smallest buffer at which the stack still wakes a writer.
func (g *guestConn) writeOnceEmpty(oneByte []byte) (int, error) {
	g.endpoint.SocketOptions().SetSendBufferSize(2, true)
	n, err := g.TCPConn.Write(oneByte)
	g.buffers.mu.Lock()
	defer g.buffers.mu.Unlock()
	g.endpoint.SocketOptions().SetSendBufferSize(g.buffers.size, true)
	return n, err
}
