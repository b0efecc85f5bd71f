package stack

import (
	"context"
	"maps"
	"time"

	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcpconntrack"
)

const (
	// MaxTrackedConnections bounds the table of one stack.
	MaxTrackedConnections = 32768
	// maxTuples follows from it, since a connection has a tuple for each direction.
	maxTuples = 2 * MaxTrackedConnections
	// minSweep is the size below which a table is not worth sweeping.
	minSweep = 256

	closedTimeout     = 10 * time.Second
	unansweredTimeout = 30 * time.Second
)

// connTable has a stack's tracked connections. It needs no timer, since it is swept whenever it has doubled, and by a save.
type connTable struct {
	// mu comes after a connection's mu, and before its stateMu.
	mu     sync.RWMutex
	tuples map[tupleID]*tuple
	// sweepAt is the size at which the next sweep is due.
	sweepAt int
	// lastEviction is when a full table was last searched for room.
	lastEviction tcpip.MonotonicTime
	// loaded has the connections between a load and restore.
	loaded []*conn
}

func (t *connTable) init() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tuples = make(map[tupleID]*tuple)
}

// track returns the tuple of a packet. It returns nil if there is none, and none may or can be added.
func (ct *ConnTrack) track(pkt *PacketBuffer, id tupleID, mayAdd bool) *tuple {
	now := ct.clock.NowMonotonic()
	known := ct.table.find(id, now)
	if known != nil && !reopens(pkt, known.conn) {
		return known
	}
	if !mayAdd {
		return nil
	}
	added := &conn{ct: ct, lastUsed: now}
	added.original = tuple{conn: added, tupleID: id}
	added.reply = tuple{conn: added, tupleID: id.reply(), reply: true}
	return ct.table.add(added, known, now)
}

// reopens reports whether a packet begins a new connection on the ports of one that has ended.
func reopens(pkt *PacketBuffer, cn *conn) bool {
	if pkt.TransportProtocolNumber != header.TCPProtocolNumber {
		return false
	}
	flags := header.TCP(pkt.TransportHeader().Slice()).Flags()
	return flags&(header.TCPFlagSyn|header.TCPFlagAck) == header.TCPFlagSyn && cn.timeout() == closedTimeout
}

func (t *connTable) find(id tupleID, now tcpip.MonotonicTime) *tuple {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.findLocked(id, now)
}

func (t *connTable) findLocked(id tupleID, now tcpip.MonotonicTime) *tuple {
	found := t.tuples[id]
	if found == nil || found.conn.timedOut(now) {
		return nil
	}
	return found
}

// add lists a connection's first direction, in place of the connection of ended, which may be nil.
func (t *connTable) add(cn *conn, ended *tuple, now tcpip.MonotonicTime) *tuple {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ended != nil {
		t.removeLocked(&ended.conn.original)
		t.removeLocked(&ended.conn.reply)
	}
	id := cn.original.tupleID
	if earlier := t.findLocked(id, now); earlier != nil {
		return earlier
	}
	if !t.makeRoomLocked(now) {
		return nil
	}
	t.tuples[id] = &cn.original
	return &cn.original
}

// addReply lists the other direction, once the first packet has passed all rules and its translation is known.
func (t *connTable) addReply(cn *conn) finalizeResult {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := cn.reply.tupleID
	other := t.findLocked(id, cn.ct.clock.NowMonotonic())
	if other == nil {
		t.tuples[id] = &cn.reply
		return finalizeResultSuccess
	}
	if other.conn == cn {
		return finalizeResultSuccess
	}
	t.removeLocked(&cn.original)
	return finalizeResultConflict
}

func (t *connTable) removeLocked(listed *tuple) {
	if t.tuples[listed.tupleID] == listed {
		delete(t.tuples, listed.tupleID)
	}
}

func (t *connTable) removeAllLocked(matches func(*conn) bool) {
	maps.DeleteFunc(t.tuples, func(_ tupleID, listed *tuple) bool { return matches(listed.conn) })
}

func (t *connTable) makeRoomLocked(now tcpip.MonotonicTime) bool {
	if len(t.tuples) >= maxTuples {
		t.evictLocked(now)
		return len(t.tuples) < maxTuples
	}
	if len(t.tuples) >= t.sweepAt {
		t.sweepLocked(now)
	}
	return true
}

func (t *connTable) sweepLocked(now tcpip.MonotonicTime) {
	t.removeAllLocked(func(cn *conn) bool { return cn.timedOut(now) })
	t.sweepAt = max(minSweep, 2*len(t.tuples))
}

// evictLocked makes room in a full table at the cost of all but open TCP connections and those in use.
func (t *connTable) evictLocked(now tcpip.MonotonicTime) {
	const interval = 100 * time.Millisecond
	if now.Sub(t.lastEviction) < interval {
		return
	}
	t.lastEviction = now
	t.removeAllLocked(func(cn *conn) bool {
		return cn.timedOut(now) || (cn.timeout() < establishedTimeout && cn.idleFor(now) > interval)
	})
	t.sweepAt = max(minSweep, 2*len(t.tuples))
}

func (cn *conn) idleFor(now tcpip.MonotonicTime) time.Duration {
	cn.stateMu.RLock()
	defer cn.stateMu.RUnlock()
	return now.Sub(cn.lastUsed)
}

// timeout is how long the connection is remembered after its last packet.
func (cn *conn) timeout() time.Duration {
	cn.stateMu.RLock()
	defer cn.stateMu.RUnlock()
	switch cn.tcb.State() {
	case tcpconntrack.ResultAlive:
		return establishedTimeout
	case tcpconntrack.ResultReset, tcpconntrack.ResultClosedByOriginator, tcpconntrack.ResultClosedByResponder:
		return closedTimeout
	case tcpconntrack.ResultConnecting:
		if cn.replySeen { // It was open before the first rule, so its handshake was not seen.
			return time.Hour
		}
		return unestablishedTimeout
	}
	if cn.replySeen {
		return unestablishedTimeout
	}
	return unansweredTimeout
}

// destinationTarget is a target that translates destinations.
type destinationTarget interface {
	leadsTo(address tcpip.Address, port uint16) bool
}

func (rt *DNATTarget) leadsTo(address tcpip.Address, port uint16) bool {
	return (!rt.ChangeAddress || rt.Addr == address) && (!rt.ChangePort || rt.Port == port)
}

func (rt *RedirectTarget) leadsTo(_ tcpip.Address, port uint16) bool {
	return rt.Port == port
}

// forgetStaleDestinations drops each UDP flow that was translated by a rule which a new table lacks. Such a flow never
// ends while its sender goes on. On Linux, Docker deletes it through a netlink family that gVisor does not have.
func (it *IPTables) forgetStaleDestinations(id TableID, rules Table, ipv6 bool) {
	if id != NATID {
		return
	}
	t := &it.connections.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, listed := range t.tuples {
		if !listed.reply || key.transProto != header.UDPProtocolNumber || (key.netProto == header.IPv6ProtocolNumber) != ipv6 {
			continue
		}
		original := &listed.conn.original
		asked := original.tupleID.reply()
		translated := asked.srcAddr != key.srcAddr || asked.srcPortOrEchoRequestIdent != key.srcPortOrEchoRequestIdent
		if translated && !rules.leadsTo(key.srcAddr, key.srcPortOrEchoRequestIdent) {
			t.removeLocked(original)
			t.removeLocked(listed)
		}
	}
}

func (table *Table) leadsTo(address tcpip.Address, port uint16) bool {
	for _, rule := range table.Rules {
		if target, ok := rule.Target.(destinationTarget); ok && target.leadsTo(address, port) {
			return true
		}
	}
	return false
}

// restore lists the connections that were loaded.
func (t *connTable) restore() {
	t.init()
	for _, cn := range t.loaded {
		t.tuples[cn.original.tupleID] = &cn.original
		if cn.getFinalizeResult() == finalizeResultSuccess {
			t.addReply(cn)
		}
	}
	t.loaded = nil
}

func init() { state.RegisterStruct((*connTable)(nil)) }

func (*connTable) StateTypeName() string { return "pkg/tcpip/stack.connTable" }

func (*connTable) StateFields() []string { return []string{"loaded"} }

func (t *connTable) StateSave(sink state.Sink) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var live []*conn
	for id, listed := range t.tuples {
		if listed.conn.timedOut(listed.conn.ct.clock.NowMonotonic()) {
			delete(t.tuples, id)
		} else if !listed.reply {
			live = append(live, listed.conn)
		}
	}
	sink.Save(0, &live)
}

func (t *connTable) StateLoad(_ context.Context, source state.Source) { source.Load(0, &t.loaded) }
