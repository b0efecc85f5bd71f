package tcp

import (
	"math"
)

// windowUpdateIsDue reports whether reads have let the window grow by half of its greatest size since the peer was last told.
// With an update for each segment that is read, a peer that is ahead of the reader would be woken to send one segment at a time.
//
// It compares with what was announced, so no update is missed when the buffer's size changes.
//
// +checklocks:e.mu
// +checklocks:e.rcvQueueMu
func (e *Endpoint) windowUpdateIsDue() bool {
	if e.rcv == nil {
		return false
	}
	bufferSize := int(e.ops.GetReceiveBufferSize())
	greatest := min(wndFromSpace(bufferSize), math.MaxUint16<<e.rcv.RcvWndScale)
	possible := min(int(e.selectWindowLocked(bufferSize)), greatest)
	return possible-int(e.rcv.currentWindow()) >= greatest/2
}
