package ktime

// startIfSetLocked gives a timer its goroutine when it is first set. Each task and each
// process has a timer, and starting and ending their goroutines woke other threads in vain.
func (t *SampledTimer) startIfSetLocked() {
	if t.setting.Enabled && !t.hasGoroutine {
		t.hasGoroutine = true
		go t.runGoroutine() // S/R-SAFE: synchronized by t.mu
	}
}
