package stack

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// maxLearnedAddresses bounds a bridge's table. Frames for other addresses go to all ports.
const maxLearnedAddresses = 4096

// admit counts a frame that arrives at a port, and reports whether the port and its bridge are up.
func (p *bridgePort) admit(frame *PacketBuffer) bool {
	if !p.nic.Enabled() || len(frame.LinkHeader().Slice()) < header.EthernetMinimumSize {
		return false
	}
	p.nic.stats.rx.packets.Increment()
	p.nic.stats.rx.bytes.IncrementBy(uint64(frame.Size()))
	p.nic.DeliverLinkPacket(header.Ethernet(frame.LinkHeader().Slice()).Type(), frame)
	p.bridge.mu.RLock()
	defer p.bridge.mu.RUnlock()
	device, attached := p.bridge.dispatcher.(*nic)
	return attached && device.Enabled()
}

// isNewsLocked reports whether an address is new, or has moved from another port.
func (b *BridgeEndpoint) isNewsLocked(p *bridgePort, address tcpip.LinkAddress) bool {
	entry, known := b.fdbTable[BridgeFDBKey(address)]
	if known {
		return entry.port != p
	}
	return len(b.fdbTable) < maxLearnedAddresses
}

// writeFrames sends the bridge's own frames, each only to its destination's port if that is known.
func (b *BridgeEndpoint) writeFrames(frames PacketBufferList) int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, frame := range frames.AsSlice() {
		destination := header.Ethernet(frame.LinkHeader().Slice()).DestinationAddress()
		if entry, known := b.fdbTable[BridgeFDBKey(destination)]; known {
			entry.port.write(frame)
			continue
		}
		for _, port := range b.ports {
			port.write(frame)
		}
	}
	return frames.Len()
}

func (p *bridgePort) write(frame *PacketBuffer) {
	copied := NewPacketBuffer(PacketBufferOptions{Payload: frame.ToBuffer()})
	defer copied.DecRef()
	copied.NetworkProtocolNumber = frame.NetworkProtocolNumber
	_ = p.nic.writeRawPacket(copied) // The port may be down or full.
}

func addEthernetHeader(pkt *PacketBuffer) {
	header.Ethernet(pkt.LinkHeader().Push(header.EthernetMinimumSize)).Encode(&header.EthernetFields{
		SrcAddr: pkt.EgressRoute.LocalLinkAddress,
		DstAddr: pkt.EgressRoute.RemoteLinkAddress,
		Type:    pkt.NetworkProtocolNumber,
	})
}
