package wire

import "ramet/internal/sys/errdefs"

// Budget is the host's memory for messages that have arrived, and that nobody has read yet.
type Budget interface {
	// Take reports whether there is room for more bytes, and counts them if so.
	Take(bytes int64) bool
	Give(bytes int64)
	// Release gives back all that was taken.
	Release()
}

// SetBudget has each later stream take a budget from newBudget. One that finds no room ends with the error full,
// after what it has been sent before. Its window was granted when it opened, so the guest cannot be slowed instead.
func (h *Host) SetBudget(newBudget func() Budget, full error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.newBudget = newBudget
	h.budgetFull = full
}

var errOverBudget = errdefs.New(errdefs.Unavailable, "the host has no room for the message")

// releaseBudget is for a stream whose reader is done with it.
func (s *Stream) releaseBudget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budget != nil {
		s.budget.Release()
		s.budget = nil
	}
}

// dropOverBudget is for the host's reader, which must never wait for a write.
func (h *Host) dropOverBudget(s *Stream) {
	h.mu.Lock()
	full := h.budgetFull
	h.mu.Unlock()
	if s.end(full) {
		go s.tellClosed(full)
	}
}
