// Package nic is the network device at either end of a sandbox's virtual link: a SEQPACKET socket that carries
// one IPv4 packet per message. Nothing can corrupt one on the way, so neither end
// checks the sums of TCP and UDP.
//
// A sentry outlives its gateway, so the format of the messages must never change.
package nic

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/rawfile"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// MTU is nearly the most that IPv4 allows, since a packet costs far more than its bytes.
const MTU = 65520

const maxPacket = 1 << 16

// NewGateway is the one message that is no packet. It says that the guest's outside connections are gone.
const NewGateway = "\x00"

// Device implements stack.LinkEndpoint.
type Device struct {
	file *os.File
	raw  syscall.RawConn
	// writeTimeout is how long a stack's packet may wait for room. It must be zero at one of the two ends.
	writeTimeout time.Duration
	waiting      sync.Mutex
	dispatcher   atomic.Pointer[stack.NetworkDispatcher]
}

// New takes over a socket that does not block.
func New(fd int, writeTimeout time.Duration) *Device {
	d := &Device{file: os.NewFile(uintptr(fd), "virtual link"), writeTimeout: writeTimeout}
	d.raw, _ = d.file.SyscallConn() // It fails only for a nil file.
	return d
}

// Receive waits for messages, and holds no buffer meanwhile. The caller releases or delivers each
// message. It returns all that have arrived, so that the stack can answer them with one acknowledgement.
func (d *Device) Receive() ([]*buffer.View, error) {
	var messages []*buffer.View
	err := d.raw.Read(func(fd uintptr) (done bool) {
		var errno unix.Errno
		messages, errno = readBatch(fd)
		return len(messages) > 0 || errno != unix.EAGAIN
	})
	if len(messages) == 0 {
		return nil, errors.Join(io.EOF, err)
	}
	return messages, nil
}

// scratchViews has views of maxPacket bytes that are all zero. Clearing a new one would cost more than a small packet does.
var scratchViews = sync.Pool{New: func() any { return buffer.NewViewSize(maxPacket) }}

// readBatch reads messages until the socket is empty or a batch is full.
func readBatch(fd uintptr) (messages []*buffer.View, _ unix.Errno) {
	const batch = 16
	for len(messages) < batch {
		message, errno := readMessage(fd)
		if message == nil {
			return messages, errno
		}
		messages = append(messages, message)
	}
	return messages, 0
}

// readMessage returns nil if there is no message.
func readMessage(fd uintptr) (*buffer.View, unix.Errno) {
	scratch := scratchViews.Get().(*buffer.View)
	// This call never blocks, so the scheduler need not be told of it.
	size, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&scratch.AsSlice()[0])), maxPacket)
	if errno != 0 || size == 0 {
		scratchViews.Put(scratch)
		return nil, errno
	}
	if size > maxPacket/2 {
		scratch.CapLength(int(size))
		return scratch, 0
	}
	// A small packet is copied, since a queue is charged for a packet's size and not for its buffer's.
	packet := scratch.AsSlice()[:size]
	message := buffer.NewViewWithData(packet)
	clear(packet) // In the gateway, another sandbox's packet may be the next.
	scratchViews.Put(scratch)
	return message, 0
}

// Deliver gives a packet to the stack.
func (d *Device) Deliver(message *buffer.View) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: withHeadersApart(message)})
	defer packet.DecRef()
	packet.RXChecksumValidated = true
	if dispatcher := *d.dispatcher.Load(); dispatcher != nil {
		dispatcher.DeliverNetworkPacket(header.IPv4ProtocolNumber, packet)
	}
}

// withHeadersApart takes over a message. The stack copies a whole view when it
// looks at a header in it, so the headers of a large packet get a view of their own.
func withHeadersApart(message *buffer.View) buffer.Buffer {
	const (
		headerBytes = 128 // IPv4 and TCP have at most 60 each.
		worthwhile  = 2 << 10
	)
	if message.Size() < worthwhile {
		return buffer.MakeWithView(message)
	}
	packet := buffer.MakeWithData(message.AsSlice()[:headerBytes])
	message.TrimFront(headerBytes)
	rest := buffer.MakeWithView(message)
	packet.Merge(&rest)
	return packet
}

// Send writes a message if there is room, and reports whether there was.
func (d *Device) Send(parts ...[]byte) (room bool) {
	room = true // A closed device counts as having room, since waiting would not help.
	_ = d.raw.Control(func(fd uintptr) { room = write(fd, parts) })
	return room
}

func write(fd uintptr, parts [][]byte) bool {
	vectors := make([]unix.Iovec, 0, 4)
	for _, part := range parts {
		vectors = rawfile.AppendIovecFromBytes(vectors, part, len(parts))
	}
	return rawfile.NonBlockingWriteIovec(int(fd), vectors) != unix.EAGAIN
}

// WritePackets loses what finds no room in time, as a wire would.
func (d *Device) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		parts := packet.AsSlices()
		if len(parts) > 64 { // Many small writes, of which writev takes only so many.
			whole := packet.ToBuffer()
			parts = [][]byte{whole.Flatten()}
			whole.Release()
		}
		if !d.Send(parts...) && d.writeTimeout > 0 {
			d.sendOrWait(parts)
		}
	}
	return packets.Len(), nil
}

func (d *Device) sendOrWait(parts [][]byte) {
	deadline := time.Now().Add(d.writeTimeout)
	d.waiting.Lock()
	defer d.waiting.Unlock()
	if d.file.SetWriteDeadline(deadline) == nil {
		_ = d.raw.Write(func(fd uintptr) bool { return write(fd, parts) })
	}
}

// Detach closes the socket, and interrupts Receive.
func (d *Device) Detach() { _ = d.file.Close() }

// Attach implements stack.LinkEndpoint, as do all that follow.
func (d *Device) Attach(dispatcher stack.NetworkDispatcher) { d.dispatcher.Store(&dispatcher) }

//revive:disable:exported

func (d *Device) IsAttached() bool {
	dispatcher := d.dispatcher.Load()
	return dispatcher != nil && *dispatcher != nil
}

// Capabilities has a saved guest keep its connections, for the restore to reset them.
func (*Device) Capabilities() stack.LinkEndpointCapabilities {
	return stack.CapabilityRXChecksumOffload | stack.CapabilityTXChecksumOffload | stack.CapabilitySaveRestore
}

func (*Device) MTU() uint32                             { return MTU }
func (*Device) SetMTU(uint32)                           {}
func (*Device) MaxHeaderLength() uint16                 { return 0 }
func (*Device) LinkAddress() tcpip.LinkAddress          { return "" }
func (*Device) SetLinkAddress(tcpip.LinkAddress)        {}
func (*Device) ARPHardwareType() header.ARPHardwareType { return header.ARPHardwareNone }
func (*Device) AddHeader(*stack.PacketBuffer)           {}
func (*Device) ParseHeader(*stack.PacketBuffer) bool    { return true }
func (*Device) SetOnCloseAction(func())                 {}
func (*Device) Wait()                                   {}
func (*Device) Close()                                  {}

// Failure returns the first of netstack's results that is an error.
func Failure(results ...tcpip.Error) error {
	for _, err := range results {
		if err != nil {
			return errors.New(err.String())
		}
	}
	return nil
}
