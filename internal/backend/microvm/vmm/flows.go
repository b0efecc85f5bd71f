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
const mostFlows = 8192

func (all *flows) MarshalJSON() ([]byte, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	return json.Marshal(slices.Collect(maps.Values(all.byID)))
}

func (all *flows) UnmarshalJSON(encoded []byte) error {
	var saved []flow
	err := json.Unmarshal(encoded, &saved)
	for _, f := range saved {
		all.addLocked(&f) // Nothing is plugged in yet.
	}
	return err
}

func (all *flows) addLocked(f *flow) {
	if all.byID == nil {
		all.byID = make(map[flowID]*flow)
	}
	for other := range all.byID { // Some have ended unseen.
		if len(all.byID) < mostFlows {
			break
		}
		delete(all.byID, other)
	}
	all.byID[f.flowID] = f
}

func (all *flows) see(packet header.IPv4, segment header.TCP, outward bool) {
	id, flags := flowID{packet.SourceAddress().As4(), segment.SourcePort(), segment.DestinationPort()}, segment.Flags()
	if outward {
		id = flowID{packet.DestinationAddress().As4(), segment.DestinationPort(), segment.SourcePort()}
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.byID[id]
	switch closing := flags.Contains(header.TCPFlagFin); {
	case outward && flags.Contains(header.TCPFlagSyn):
		all.addLocked(&flow{flowID: id})
		return
	case f == nil:
		return
	case outward:
		f.Next, f.closedByGuest = new(segment.AckNumber()), f.closedByGuest || closing
	default:
		f.closedByRemote = f.closedByRemote || closing
	}
	if flags.Contains(header.TCPFlagRst) || (f.closedByGuest && f.closedByRemote) {
		delete(all.byID, id)
	}
}

// resets returns a packet for each connection, which the guest takes if it has acknowledged all that it got.
// If not it soon will, and the gateway resets that.
func (all *flows) resets() (packets []header.IPv4) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, f := range all.byID {
		if f.Next == nil {
			continue // It goes on trying to connect.
		}
		packet := make(header.IPv4, header.IPv4MinimumSize+header.TCPMinimumSize)
		packet.Encode(&header.IPv4Fields{
			TotalLength: uint16(len(packet)), TTL: 64, Protocol: uint8(header.TCPProtocolNumber), SrcAddr: tcpip.AddrFrom4(f.Remote), DstAddr: tcpip.AddrFrom4(guest.Address),
		})
		packet.SetChecksum(^packet.CalculateChecksum())
		header.TCP(packet.Payload()).Encode(&header.TCPFields{SrcPort: f.RemotePort, DstPort: f.LocalPort, SeqNum: *f.Next, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagRst})
		packets = append(packets, packet)
	}
	return packets
}
