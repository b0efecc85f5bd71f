package gateway

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/budget"
)

// queuedIn returns the memory that the kernel holds for a socket's data, or zero once that is closed.
func queuedIn(socket syscall.Conn) (bytes int64) {
	onDescriptor(socket, func(fd uintptr) {
		var memory [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(memory))
		_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			bytes = int64(memory[unix.SK_MEMINFO_RMEM_ALLOC]) + int64(memory[unix.SK_MEMINFO_WMEM_QUEUED])
		}
	})
	return bytes
}

// hasUnsent reports whether a TCP socket has data that its peer has yet to make room for.
func hasUnsent(socket syscall.Conn) (unsent bool) {
	onDescriptor(socket, func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.SOL_TCP, unix.TCP_INFO)
		unsent = err == nil && info.State != unix.BPF_TCP_CLOSE && info.Notsent_bytes > 1 // The FIN counts as one byte.
	})
	return unsent
}

func onDescriptor(socket syscall.Conn, use func(fd uintptr)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(use) // It fails only for a closed socket.
	}
}

// upstreamConn is a socket of the host, whose queues count towards a sandbox's budget.
type upstreamConn struct {
	stream
	socket  syscall.Conn
	account *budget.Account
	unwatch func()
	ended   atomic.Bool
}

func (f *flow) newUpstreamConn(conn stream) *upstreamConn {
	socket := conn.(syscall.Conn) // Every connection of an upstream.Dialer is one.
	unwatch := f.claim.Watch(func() int64 { return queuedIn(socket) })
	return &upstreamConn{stream: conn, socket: socket, account: f.link.account, unwatch: unwatch}
}

// Reset implements traffic.Stream.
func (c *upstreamConn) Reset() {
	c.unwatch()
	if !c.ended.Swap(true) {
		c.stream.Reset()
	}
}

// Close keeps a socket open while it has data to send, since the kernel would otherwise hold that where nobody can count it.
func (c *upstreamConn) Close() error {
	if !hasUnsent(c.socket) {
		c.unwatch()
		return c.stream.Close()
	}
	if c.ended.Swap(true) {
		return nil
	}
	c.unwatch()
	_ = c.SetDeadline(longAgo) // The calls in progress end, as with any Close.
	go c.linger()
	return nil
}

// maxLinger is how long a closed connection's queue may stand still.
const maxLinger = 2 * time.Minute

// linger closes the socket once it has sent its data, under a claim of its own, since the flow has ended.
func (c *upstreamConn) linger() {
	ctx, evict := context.WithCancelCause(context.Background())
	defer evict(nil)
	claim, err := c.account.Take(budget.Amount{budget.Descriptors: 1}, evict)
	if err != nil {
		c.stream.Reset()
		return
	}
	defer claim.Release()
	claim.Watch(func() int64 { return queuedIn(c.socket) })
	queued := queuedIn(c.socket)
	movedAt := time.Now()
	for pause := time.Millisecond; hasUnsent(c.socket); pause = min(2*pause, time.Second) {
		if now := queuedIn(c.socket); now < queued {
			queued = now
			movedAt = time.Now()
		}
		if ctx.Err() != nil || time.Since(movedAt) > maxLinger {
			c.stream.Reset()
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	_ = c.stream.Close() // Nobody is left to tell.
}
