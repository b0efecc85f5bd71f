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
		unsent = err == nil && info.State != unix.BPF_TCP_CLOSE && info.Notsent_bytes > 1 // The end counts as one.
	})
	return unsent
}

func onDescriptor(socket syscall.Conn, use func(fd uintptr)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(use) // It fails only for a closed one.
	}
}

// outerConn is a connection of the host's whose queues count towards a sandbox's budget.
type outerConn struct {
	stream
	socket  syscall.Conn
	account *budget.Account
	unwatch func()
	ended   atomic.Bool
}

func (f *flow) newOuterConn(dialled stream) *outerConn {
	socket := dialled.(syscall.Conn) // All of the uplink's are.
	return &outerConn{stream: dialled, socket: socket, account: f.cable.account, unwatch: f.claim.Watch(func() int64 { return queuedIn(socket) })}
}

// Reset implements traffic.Stream.
func (o *outerConn) Reset() {
	o.unwatch()
	if !o.ended.Swap(true) {
		o.stream.Reset()
	}
}

// Close keeps a socket open while it has data to send, since the kernel would otherwise hold that where nobody can count it.
func (o *outerConn) Close() error {
	if !hasUnsent(o.socket) {
		o.unwatch()
		return o.stream.Close()
	}
	if o.ended.Swap(true) {
		return nil
	}
	o.unwatch()
	_ = o.SetDeadline(time.Unix(1, 0)) // The calls in progress end, as with any Close.
	go o.linger()
	return nil
}

// maxLinger is how long a closed connection's queue may stand still.
const maxLinger = 2 * time.Minute

func (o *outerConn) linger() {
	ctx, evict := context.WithCancelCause(context.Background())
	defer evict(nil)
	claim, err := o.account.Take(budget.Amount{budget.Descriptors: 1}, evict)
	if err != nil {
		o.stream.Reset()
		return
	}
	defer claim.Release()
	claim.Watch(func() int64 { return queuedIn(o.socket) })
	queued, movedAt := queuedIn(o.socket), time.Now()
	for pause := time.Millisecond; hasUnsent(o.socket); pause = min(2*pause, time.Second) {
		if now := queuedIn(o.socket); now < queued {
			queued, movedAt = now, time.Now()
		}
		if ctx.Err() != nil || time.Since(movedAt) > maxLinger {
			o.stream.Reset()
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	_ = o.stream.Close() // Nobody is left to tell.
}
