package stack

import (
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// TranslatedTCP maps each translated TCP connection, as the socket at either of its
// ends sees it, to the same connection after address translation.
func (it *IPTables) TranslatedTCP() map[TransportEndpointID]TransportEndpointID {
	table := &it.connections.table
	table.mu.RLock()
	defer table.mu.RUnlock()
	translated := make(map[TransportEndpointID]TransportEndpointID)
	for id, tuple := range table.tuples {
		// A reply's tuple is listed once its translation is final.
		original := tuple.conn.original.tupleID
		if tuple.reply && id.transProto == header.TCPProtocolNumber && id != original.reply() {
			translated[original.atSource()] = id.reply().atSource()
			translated[id.atSource()] = original.reply().atSource()
		}
	}
	return translated
}

func (id tupleID) atSource() TransportEndpointID {
	return TransportEndpointID{
		LocalAddress:  id.srcAddr,
		LocalPort:     id.srcPortOrEchoRequestIdent,
		RemoteAddress: id.dstAddr,
		RemotePort:    id.dstPortOrEchoReplyIdent,
	}
}
