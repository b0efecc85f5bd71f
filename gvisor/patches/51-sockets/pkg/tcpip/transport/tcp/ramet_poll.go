package tcp

import "gvisor.dev/gvisor/pkg/waiter"

// readinessWhenClosed has no urgent data, and an error only until the program has fetched it.
func (e *Endpoint) readinessWhenClosed(mask waiter.EventMask) waiter.EventMask {
	ready := mask &^ waiter.EventPri
	// A poll may not wait for the lock. Whoever sets the error wakes the waiters afterwards.
	if e.hardError == nil {
		ready &^= waiter.EventErr
	}
	return ready
}

// sendQueueSize returns how many bytes the peer has yet to acknowledge.
func (e *Endpoint) sendQueueSize() int {
	e.sndQueueInfo.sndQueueMu.Lock()
	defer e.sndQueueInfo.sndQueueMu.Unlock()
	return e.sndQueueInfo.SndBufUsed
}

// eventsOfArrival returns the events to announce for a segment. Nil stands for the peer's FIN, for which a program may wait alone.
func eventsOfArrival(s *segment) waiter.EventMask {
	if s == nil {
		return waiter.ReadableEvents | waiter.EventRdHUp
	}
	return waiter.ReadableEvents
}
