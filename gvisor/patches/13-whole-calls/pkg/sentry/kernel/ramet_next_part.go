package kernel

import (
	"context"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/state"
)

// runNextPart is the state of a task between two parts of a call. Seccomp filters
// and tracers have seen the call begin, and do not see it again.
type runNextPart struct{ callState }

func (r *runNextPart) execute(t *Task) taskRunState {
	t.dropIdleInterrupt()
	if t.StopRequested() {
		return r // The interrupt that was dropped may have been this stop's.
	}
	t.call = callPart{callState: r.callState, resumed: true}
	return t.doSyscallInvoke(t.Arch().SyscallNo(), t.Arch().SyscallArgs())
}

// dropIdleInterrupt leaves t interrupted only if Linux would interrupt it too.
func (t *Task) dropIdleInterrupt() {
	handlers := t.tg.signalLock()
	defer handlers.mu.Unlock()
	t.unsetInterrupted()
	if t.hasOwnInterruptLocked() {
		t.interruptSelf()
	}
	// A signal that was sent to the process during the stop has no thread yet, since all looked
	// busy. It must end the call of one only, and Linux tries the main thread first.
	pending := linux.SignalSet(t.tg.pendingSignals.pendingSet.RacyLoad())
	for thread := t.tg.tasks.Front(); thread != nil && pending != 0; thread = thread.Next() {
		taken := pending &^ thread.SignalMask()
		if taken != 0 && thread.stop == nil {
			thread.interrupt()
			pending &^= taken
		}
	}
}

// mustLeaveCall reports whether runInterrupt has anything to do.
func (t *Task) mustLeaveCall() bool {
	handlers := t.tg.signalLock()
	defer handlers.mu.Unlock()
	return t.hasOwnInterruptLocked() || linux.SignalSet(t.tg.pendingSignals.pendingSet.RacyLoad())&^t.SignalMask() != 0
}

// hasOwnInterruptLocked covers all that runInterrupt does but the signals of the whole process.
func (t *Task) hasOwnInterruptLocked() bool {
	if t.groupStopPending || t.trapStopPending || t.trapNotifyPending || t.freezeOrdered || t.tg.groupContNotify {
		return true
	}
	return t.killedLocked() || linux.SignalSet(t.pendingSignals.pendingSet.RacyLoad())&^t.SignalMask() != 0
}

func init() { state.RegisterStruct((*runNextPart)(nil)) }

func (*runNextPart) StateTypeName() string { return "pkg/sentry/kernel.runNextPart" }

func (*runNextPart) StateFields() []string {
	return []string{"done", "deadline", "file", "fd", "fifo", "opening", "requests"}
}

func (r *runNextPart) StateSave(sink state.Sink) {
	sink.Save(0, &r.done)
	sink.Save(1, &r.deadline)
	sink.Save(2, &r.file)
	sink.Save(3, &r.fd)
	sink.Save(4, &r.fifo)
	sink.Save(5, &r.opening)
	sink.Save(6, &r.requests)
}

func (r *runNextPart) StateLoad(_ context.Context, source state.Source) {
	source.Load(0, &r.done)
	source.Load(1, &r.deadline)
	source.Load(2, &r.file)
	source.Load(3, &r.fd)
	source.Load(4, &r.fifo)
	source.Load(5, &r.opening)
	source.Load(6, &r.requests)
}
