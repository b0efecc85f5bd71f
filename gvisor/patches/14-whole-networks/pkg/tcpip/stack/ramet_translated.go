package stack

import (
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// TranslatedTCP maps each tracked TCP connection, as the socket that opened it
// sees it, to the same connection after address translation.
func (it *IPTables) TranslatedTCP() map[TransportEndpointID]TransportEndpointID {
	it.connections.mu.RLock()
	defer it.connections.mu.RUnlock()
	translated := make(map[TransportEndpointID]TransportEndpointID)
	for i := range it.connections.buckets {
		bucket := &it.connections.buckets[i]
		bucket.mu.RLock()
		for tuple := bucket.tuples.Front(); tuple != nil; tuple = tuple.Next() {
			// A reply's tuple is listed once its translation is final.
			if tuple.reply && tuple.tupleID.transProto == header.TCPProtocolNumber {
				translated[tuple.conn.original.tupleID.atSource()] = tuple.tupleID.reply().atSource()
			}
		}
		bucket.mu.RUnlock()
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
