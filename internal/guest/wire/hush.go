package wire

// hushPing tells Hush's ping from the watchdog's.
const hushPing = 1

// Hush returns once the guest has read all that was sent. Nothing more is sent,
// and the guest may be silent, until speak is called.
func (h *Host) Hush() (speak func(), err error) {
	h.writeMu.Lock()
	heard := make(chan struct{})
	h.setHushed(true, heard)
	speak = func() {
		h.setHushed(false, nil)
		h.writeMu.Unlock()
	}
	defer h.failUnlessStopped()()
	if _, err := h.w.Write(frame{kind: kindPing, epoch: h.epoch, stream: hushPing}.appendTo(nil)); err != nil {
		h.fail(err)
	}
	select {
	case <-heard:
		return speak, nil
	case <-h.stopped:
		speak()
		return nil, h.Err()
	}
}

func (h *Host) setHushed(hushed bool, heard chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hushed, h.heard = hushed, heard
}
