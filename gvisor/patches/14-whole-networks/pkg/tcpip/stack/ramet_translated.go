package stack

import (
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// TranslatedTCP maps each tracked TCP connection, as the socket that opened it
// sees it, to the same connection after address translation.
func (it *IPTables) TranslatedTCP() map[TransportEndpointID]TransportEndpointID {
	table := &it.connections.table
	table.mu.RLock()
	defer table.mu.RUnlock()
	translated := make(map[TransportEndpointID]TransportEndpointID)
	for id, tuple := range table.tuples {
		// A reply's tuple is listed once its translation is final.
		if tuple.reply && id.transProto == header.TCPProtocolNumber {
			translated[tuple.conn.original.tupleID.atSource()] = id.reply().atSource()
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
