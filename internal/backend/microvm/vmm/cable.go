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

// cable turns the guest's Ethernet frames into the gateway's bare packets, and back.
type cable struct{ flows flows }

// QEMU puts a frame's length before it.
const frameStart, packetStart = 4, 4 + header.EthernetMinimumSize

func (c *cable) plug(gateway, qemu *os.File) {
	go c.carryOut(qemu, gateway)
	go func() {
		c.resetFlows(qemu)
		for frame := make([]byte, packetStart+1<<16); ; {
			n, err := gateway.Read(frame[packetStart:])
			if err != nil {
				return
			} else if string(frame[packetStart:][:n]) == nic.NewGateway {
				c.resetFlows(qemu)
			} else {
				c.deliver(qemu, frame[:packetStart+n])
			}
		}
	}()
}

func (c *cable) carryOut(qemu io.Reader, gateway *os.File) {
	raw, err := gateway.SyscallConn()
	in, frame := bufio.NewReader(qemu), make([]byte, header.EthernetMinimumSize+nic.MTU)
	for err == nil {
		var length uint32
		if err = binary.Read(in, binary.BigEndian, &length); err != nil {
			return
		} else if int(length) > len(frame) || length < header.EthernetMinimumSize {
			_, err = in.Discard(int(length))
			continue
		}
		_, err = io.ReadFull(in, frame[:length])
		packet := header.IPv4(frame[header.EthernetMinimumSize:length])
		if header.Ethernet(frame).Type() != header.IPv4ProtocolNumber || !packet.IsValid(len(packet)) {
			continue
		}
		if segment := segmentIn(packet); segment != nil {
			c.flows.see(packet, segment, true)
		}
		// What finds no room is lost, as on a wire. Until it is plugged in, nobody reads.
		_ = raw.Control(func(fd uintptr) { _, _ = syscall.Write(int(fd), packet[:packet.TotalLength()]) })
	}
}

func segmentIn(packet header.IPv4) header.TCP {
	if packet.TransportProtocol() != header.TCPProtocolNumber || packet.More() || packet.FragmentOffset() != 0 || len(packet.Payload()) < header.TCPMinimumSize {
		return nil
	}
	return packet.Payload()
}

// deliver takes a packet with room before it. The gateway leaves TCP's checksum out, which Linux wants.
func (c *cable) deliver(qemu io.Writer, frame []byte) {
	packet := header.IPv4(frame[packetStart:])
	if !packet.IsValid(len(packet)) {
		return
	}
	if segment := segmentIn(packet); segment != nil {
		c.flows.see(packet, segment, false)
		segment.SetChecksum(0)
		sum := header.PseudoHeaderChecksum(header.TCPProtocolNumber, packet.SourceAddress(), packet.DestinationAddress(), uint16(len(segment)))
		segment.SetChecksum(^checksum.Checksum(segment, sum))
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameStart))
	header.Ethernet(frame[frameStart:]).Encode(&header.EthernetFields{SrcAddr: "\x02\x00\x00\x00\x00\x01", DstAddr: tcpip.LinkAddress(guestMAC[:]), Type: header.IPv4ProtocolNumber})
	_, _ = qemu.Write(frame) // If QEMU is gone, so is the vmm.
}

func (c *cable) resetFlows(qemu io.Writer) {
	for _, packet := range c.flows.resets() {
		c.deliver(qemu, append(make([]byte, packetStart), packet...))
	}
}
