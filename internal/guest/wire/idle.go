package wire

import "time"

// Touch says that the guest is in use.
func (h *Host) Touch() { h.usedAt.Store(int64(time.Since(h.madeAt))) }

// IdleFor is how long there has been no request in progress, and no data on a connection.
func (h *Host) IdleFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := len(h.streams) - len(h.connections)
	if h.standing != nil {
		requests--
	}
	if requests > 0 {
		return 0
	}
	return time.Since(h.madeAt) - time.Duration(h.usedAt.Load())
}
