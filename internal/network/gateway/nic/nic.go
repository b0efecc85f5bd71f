// Package nic is either end of a sandbox's cable: a SEQPACKET socket that carries
// one IPv4 packet per message. Nothing can corrupt one on the way, so neither end
// checks the sums of TCP and UDP.
//
// A sentry outlives its gateway, so none of this may change.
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
	// patience is how long a stack's packet may wait for room. Only one end may have any.
	patience   time.Duration
	waiting    sync.Mutex
	dispatcher atomic.Pointer[stack.NetworkDispatcher]
}

// New takes over a socket that does not block.
func New(fd int, patience time.Duration) *Device {
	d := &Device{file: os.NewFile(uintptr(fd), "cable"), patience: patience}
	d.raw, _ = d.file.SyscallConn() // It fails only for a nil file.
	return d
}

// Receive waits for messages, and holds no buffer meanwhile. The caller releases or
// delivers each. Taking all that have come lets the stack answer them with one acknowledgement.
func (d *Device) Receive() (messages []*buffer.View, err error) {
	const batch = 16
	var errno unix.Errno
	err = d.raw.Read(func(fd uintptr) bool {
		room := buffer.NewViewSize(maxPacket)
		defer func() { room.Release() }()
		for len(messages) < batch {
			var size uintptr
			// These calls never block, so the scheduler need not be told of them.
			if size, _, errno = unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&room.AsSlice()[0])), maxPacket); errno != 0 || size == 0 {
				break
			} else if size <= maxPacket/2 { // A queue is charged for a packet's size, not its buffer's.
				messages = append(messages, buffer.NewViewWithData(room.AsSlice()[:size]))
			} else {
				room.CapLength(int(size))
				messages, room = append(messages, room), buffer.NewViewSize(maxPacket)
			}
		}
		return len(messages) > 0 || errno != unix.EAGAIN
	})
	if len(messages) == 0 {
		return nil, errors.Join(io.EOF, err)
	}
	return messages, nil
}

// Deliver gives a packet to the stack.
func (d *Device) Deliver(message *buffer.View) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithView(message)})
	defer packet.DecRef()
	packet.RXChecksumValidated = true
	if dispatcher := *d.dispatcher.Load(); dispatcher != nil {
		dispatcher.DeliverNetworkPacket(header.IPv4ProtocolNumber, packet)
	}
}

// Send writes a message if there is room, and reports whether there was.
func (d *Device) Send(parts ...[]byte) (room bool) {
	room = true // for a closed one, where waiting would not help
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
		if !d.Send(parts...) && d.patience > 0 {
			d.sendPatiently(parts)
		}
	}
	return packets.Len(), nil
}

func (d *Device) sendPatiently(parts [][]byte) {
	deadline := time.Now().Add(d.patience)
	d.waiting.Lock()
	defer d.waiting.Unlock()
	if d.file.SetWriteDeadline(deadline) == nil {
		_ = d.raw.Write(func(fd uintptr) bool { return write(fd, parts) })
	}
}

// Unplug closes the socket, and interrupts Receive.
func (d *Device) Unplug() { _ = d.file.Close() }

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
