package wire

// quiescePing tells Quiesce's ping from the watchdog's.
const quiescePing = 1

// Quiesce returns once the guest has read all that was sent. Nothing more is sent,
// and the guest may be silent, until unquiesce is called.
func (h *Host) Quiesce() (unquiesce func(), err error) {
	caughtUp := make(chan struct{})
	h.writeMu.Lock()
	h.setQuiesced(caughtUp)
	stop := h.failUnlessStopped()
	defer stop()
	ping := frame{kind: kindPing, epoch: h.epoch, stream: quiescePing}
	if _, err := h.w.Write(ping.appendTo(nil)); err != nil {
		h.fail(err)
	}
	select {
	case <-caughtUp:
		return h.unquiesce, nil
	case <-h.stopped:
		h.unquiesce()
		return nil, h.Err()
	}
}

func (h *Host) setQuiesced(caughtUp chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.quiesced = true
	h.caughtUp = caughtUp
}

func (h *Host) unquiesce() {
	h.mu.Lock()
	h.quiesced = false
	h.caughtUp = nil
	h.mu.Unlock()
	h.writeMu.Unlock()
}
