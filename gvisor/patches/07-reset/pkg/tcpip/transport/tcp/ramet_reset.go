package tcp

import (
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/waiter"
)

// ResetByPeer ends a connection as a reset from its peer would. It spares one
// that is still being opened, and one whose peer has said all that it had to.
func (e *Endpoint) ResetByPeer() {
	defer e.drainClosingSegmentQueue()
	e.LockUser()
	defer e.UnlockUser()
	if state := e.EndpointState(); state.connected() && state != StateTimeWait && state != StateCloseWait {
		e.resetConnectionLocked(&tcpip.ErrConnectionReset{})
		e.waiterQueue.Notify(waiter.EventHUp | waiter.EventErr | waiter.ReadableEvents | waiter.WritableEvents)
	}
}
