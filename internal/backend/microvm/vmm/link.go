package vmm

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"ramet/internal/network/gateway/nic"
)

var guestMAC = [6]byte{0x02, 0, 0, 0, 0, 2}

const gatewayMAC = "\x02\x00\x00\x00\x00\x01"

// virtualLink turns the guest's Ethernet frames into the gateway's bare packets, and back.
type virtualLink struct{ flows flows }

// QEMU puts a frame's length before it.
const frameStart, packetStart = 4, 4 + header.EthernetMinimumSize

// attach starts carrying packets in both directions, until the vmm ends.
func (l *virtualLink) attach(gateway, qemu *os.File) {
	go l.carryOut(qemu, gateway)
	go l.carryIn(gateway, qemu)
}

func (l *virtualLink) carryIn(gateway io.Reader, qemu io.Writer) {
	l.resetFlows(qemu)
	frame := make([]byte, packetStart+1<<16)
	for {
		n, err := gateway.Read(frame[packetStart:])
		if err != nil {
			return
		}
		if string(frame[packetStart:][:n]) == nic.NewGateway {
			l.resetFlows(qemu)
			continue
		}
		l.deliver(qemu, frame[:packetStart+n])
	}
}

func (l *virtualLink) carryOut(qemu io.Reader, gateway *os.File) {
	raw, err := gateway.SyscallConn()
	if err != nil {
		return
	}
	in := bufio.NewReader(qemu)
	buffer := make([]byte, header.EthernetMinimumSize+nic.MTU)
	for {
		frame, err := readFrame(in, buffer)
		if err != nil {
			return
		}
		packet := header.IPv4(frame[header.EthernetMinimumSize:])
		if frame.Type() != header.IPv4ProtocolNumber || !packet.IsValid(len(packet)) {
			continue
		}
		if segment := segmentIn(packet); segment != nil {
			l.flows.observeOutward(packet, segment)
		}
		// A packet that finds no room is lost, as on a wire. Until the gateway attaches the link, nobody reads.
		_ = raw.Control(func(fd uintptr) { _, _ = syscall.Write(int(fd), packet[:packet.TotalLength()]) })
	}
}

// readFrame passes over frames that are too short for a header, or too long for the buffer.
func readFrame(in *bufio.Reader, buffer []byte) (header.Ethernet, error) {
	for {
		var length uint32
		if err := binary.Read(in, binary.BigEndian, &length); err != nil {
			return nil, err
		}
		if length >= header.EthernetMinimumSize && int(length) <= len(buffer) {
			_, err := io.ReadFull(in, buffer[:length])
			return buffer[:length], err
		}
		if _, err := in.Discard(int(length)); err != nil {
			return nil, err
		}
	}
}

func segmentIn(packet header.IPv4) header.TCP {
	if packet.TransportProtocol() != header.TCPProtocolNumber || packet.More() || packet.FragmentOffset() != 0 || len(packet.Payload()) < header.TCPMinimumSize {
		return nil
	}
	return packet.Payload()
}

// deliver takes a packet with room before it. The gateway leaves TCP's checksum out, which Linux wants.
func (l *virtualLink) deliver(qemu io.Writer, frame []byte) {
	packet := header.IPv4(frame[packetStart:])
	if !packet.IsValid(len(packet)) {
		return
	}
	if segment := segmentIn(packet); segment != nil {
		l.flows.observeInward(packet, segment)
		segment.SetChecksum(0)
		sum := header.PseudoHeaderChecksum(header.TCPProtocolNumber, packet.SourceAddress(), packet.DestinationAddress(), uint16(len(segment)))
		segment.SetChecksum(^checksum.Checksum(segment, sum))
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameStart))
	header.Ethernet(frame[frameStart:]).Encode(&header.EthernetFields{
		SrcAddr: gatewayMAC,
		DstAddr: tcpip.LinkAddress(guestMAC[:]),
		Type:    header.IPv4ProtocolNumber,
	})
	_, _ = qemu.Write(frame) // If QEMU is gone, so is the vmm.
}

func (l *virtualLink) resetFlows(qemu io.Writer) {
	for _, packet := range l.flows.resets() {
		l.deliver(qemu, append(make([]byte, packetStart), packet...))
	}
}
