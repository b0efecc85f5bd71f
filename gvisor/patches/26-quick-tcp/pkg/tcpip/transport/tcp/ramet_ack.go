package tcp

const (
	// maxDelayedBytes is the most that waits for a response to carry its acknowledgement. Segments are so large
	// that a window holds few of them, so the sender of more would often stand still for the whole delay.
	maxDelayedBytes = 4 << 10
	// readerBacklog is enough unread data to keep a reader busy while its peer is woken to send more.
	readerBacklog = 256 << 10
)

// mayDelayAck reports whether the acknowledgement of what has arrived can wait for a read, a response or the timer.
//
// +checklocks:r.ep.mu
func (r *receiver) mayDelayAck() bool {
	if r.ep.route.IsLocal() {
		return r.ep.snd.MaxSentAck.Size(r.RcvNxt) <= maxDelayedBytes && r.shouldDelayAck()
	}
	isInOrder := len(r.pendingRcvdSegments) == 0 && r.ackFlags&ackNow == 0
	return isInOrder && r.isReaderBehind()
}

// isReaderBehind is true while an acknowledgement would only wake the peer to send what nobody reads yet.
//
// +checklocks:r.ep.mu
func (r *receiver) isReaderBehind() bool {
	return r.ep.receiveBufferUsed() >= readerBacklog && r.ep.route.AllowsLateAcks()
}

// ackIfDueAfterRead sends an acknowledgement that mayDelayAck has held back, once the peer may be waiting for it.
//
// +checklocks:r.ep.mu
func (r *receiver) ackIfDueAfterRead() {
	if r.RcvNxt == r.ep.snd.MaxSentAck {
		return
	}
	if r.ep.route.IsLocal() {
		r.ackAfterRead()
		return
	}
	if !r.isReaderBehind() {
		r.ep.snd.sendAck()
	}
}
