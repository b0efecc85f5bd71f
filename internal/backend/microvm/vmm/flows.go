package vmm

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"ramet/internal/guest"
)

// flows are the guest's outside connections, to be reset when the gateway that had them is gone.
type flows struct {
	mu   sync.Mutex
	byID map[flowID]*flow
}

type flowID struct {
	Remote                [4]byte
	RemotePort, LocalPort uint16
}

type flow struct {
	flowID
	// Next is the sequence number that the guest expects, once it is connected.
	Next                          *uint32
	closedByGuest, closedByRemote bool
}

// mostFlows is twice the most connections that an operator can allow.
const maxFlows = 8192

func (all *flows) MarshalJSON() ([]byte, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	return json.Marshal(slices.Collect(maps.Values(all.byID)))
}

func (all *flows) UnmarshalJSON(encoded []byte) error {
	var saved []flow
	err := json.Unmarshal(encoded, &saved)
	for _, f := range saved {
		all.addLocked(&f) // The link is not attached yet.
	}
	return err
}

func (all *flows) addLocked(f *flow) {
	if all.byID == nil {
		all.byID = make(map[flowID]*flow)
	}
	for other := range all.byID { // Some have ended unseen.
		if len(all.byID) < maxFlows {
			break
		}
		delete(all.byID, other)
	}
	all.byID[f.flowID] = f
}

func (all *flows) observeOutward(packet header.IPv4, segment header.TCP) {
	id := flowID{Remote: packet.DestinationAddress().As4(), RemotePort: segment.DestinationPort(), LocalPort: segment.SourcePort()}
	all.mu.Lock()
	defer all.mu.Unlock()
	if segment.Flags().Contains(header.TCPFlagSyn) {
		all.addLocked(&flow{flowID: id})
		return
	}
	f := all.byID[id]
	if f == nil {
		return
	}
	f.Next = new(segment.AckNumber())
	if segment.Flags().Contains(header.TCPFlagFin) {
		f.closedByGuest = true
	}
	all.forgetIfEndedLocked(f, segment)
}

func (all *flows) observeInward(packet header.IPv4, segment header.TCP) {
	id := flowID{Remote: packet.SourceAddress().As4(), RemotePort: segment.SourcePort(), LocalPort: segment.DestinationPort()}
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.byID[id]
	if f == nil {
		return
	}
	if segment.Flags().Contains(header.TCPFlagFin) {
		f.closedByRemote = true
	}
	all.forgetIfEndedLocked(f, segment)
}

func (all *flows) forgetIfEndedLocked(f *flow, last header.TCP) {
	if last.Flags().Contains(header.TCPFlagRst) || (f.closedByGuest && f.closedByRemote) {
		delete(all.byID, f.flowID)
	}
}

// resets returns a packet for each connection, which the guest takes if it has acknowledged all that it got.
// If not it soon will, and the gateway resets that.
func (all *flows) resets() (packets []header.IPv4) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, f := range all.byID {
		// A flow that is not connected yet goes on trying.
		if f.Next != nil {
			packets = append(packets, f.reset())
		}
	}
	return packets
}

func (f *flow) reset() header.IPv4 {
	packet := make(header.IPv4, header.IPv4MinimumSize+header.TCPMinimumSize)
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)),
		TTL:         64,
		Protocol:    uint8(header.TCPProtocolNumber),
		SrcAddr:     tcpip.AddrFrom4(f.Remote),
		DstAddr:     tcpip.AddrFrom4(guest.Address),
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	header.TCP(packet.Payload()).Encode(&header.TCPFields{
		SrcPort:    f.RemotePort,
		DstPort:    f.LocalPort,
		SeqNum:     *f.Next,
		DataOffset: header.TCPMinimumSize,
		Flags:      header.TCPFlagRst,
	})
	return packet
}
