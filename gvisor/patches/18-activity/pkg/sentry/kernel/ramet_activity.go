package kernel

import "sync/atomic"

// programRan is not saved: it is about this process, and not about the guest's state.
var programRan atomic.Bool

// noteActivity is on the path of every system call, so it seldom writes.
func (t *Task) noteActivity() {
	// globalInit never changes once a task runs.
	if !programRan.Load() && t.tg != t.k.globalInit {
		programRan.Store(true)
	}
}

// TakeActivity reports whether any process but the first has gone back to its code since the last call.
// One that never leaves its code does so after each save.
func TakeActivity() bool {
	return programRan.Swap(false)
}
