package systrap

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostsyscall"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap/sysmsg"
)

// longestRawWait is longer than the host's tick, so that the host need not program its timer anew for each wait.
const longestRawWait = 5 * time.Millisecond

// rawWaiters counts the goroutines that sleep while they hold a P.
var rawWaiters atomic.Int32

// awaitGuest has a stub thread run a queued context, and waits until that is back.
// All that it reads from the stub's memory only decides how to wait.
func (s *subprocess) awaitGuest(sc *sharedContext) error {
	if s.dead.Load() {
		return errDeadSubprocess
	}
	polls := s.contextQueue.fastPathEnabled()
	hasActiveThread := atomic.LoadUint32(&s.contextQueue.numActiveThreads) > 0
	sc.kicked = false
	if !polls || !hasActiveThread {
		sc.kicked = s.kickSysmsgThread()
	}
	// A goroutine that this one has woken would otherwise wait for another thread to steal it.
	yield()
	isAlone := awakeTasks.Load() == 1
	switch {
	case polls && isAlone:
		sc.pollAlone()
	case polls:
		sc.pollWithOthers()
	default:
		sc.lendCPU()
	}
	if sc.isWithGuest() {
		if err := sc.sleep(); err != nil {
			return err
		}
	}
	if polls {
		sc.judgePolling(isAlone)
	} else {
		sc.credit.slept()
	}
	sc.resetLatencyMeasures()
	sc.enableSentryFastPath()
	return nil
}

func (sc *sharedContext) judgePolling(isAlone bool) {
	took := uint64(cputicks() - sc.startWaitingTS)
	switch {
	case sc.wasLate() && isAlone:
		sc.credit.spend(costOfLateness)
	case sc.wasLate():
		sc.credit.spend(costOfWaste)
	case stubThreads() == 1 && took > deepSleepTimeout:
		sc.credit.spend(costOfWaste) // Sleeping would have taken less of the quota.
	default:
		sc.credit.polledInTime()
	}
}

// wasLate reports whether either side has waited so long for a CPU that the other's polling was in vain.
func (sc *sharedContext) wasLate() bool {
	limit := int64(deepSleepTimeout) * 3 / 2
	taken := int64(atomic.LoadUint64(&sc.shared.AckedTime))
	returned := int64(atomic.LoadUint64(&sc.shared.StateChangedTime))
	return taken-sc.startWaitingTS > limit || cputicks()-returned > limit
}

func (sc *sharedContext) isWithGuest() bool {
	return sc.state() == sysmsg.ContextStateNone
}

// kickIfUnseen wakes a stub thread if none has taken the context, and none was woken for it.
func (sc *sharedContext) kickIfUnseen() {
	if !sc.kicked && !sc.isAcked() {
		sc.kicked = sc.subprocess.kickSysmsgThread()
	}
}

// pollAlone goes on for longer once a stub thread has taken the context, which shows that it has a CPU of its own.
func (sc *sharedContext) pollAlone() {
	whileUnseen := 2 * deepSleepTimeout // A stub thread polls as long.
	whileRunning := 10 * deepSleepTimeout
	if stubThreads() == 1 {
		whileRunning = whileUnseen // The guest needs all of its quota.
	}
	began := cputicks()
	for sc.isWithGuest() {
		waited := uint64(cputicks() - began)
		if waited > whileRunning || (waited > whileUnseen && !sc.isAcked()) {
			return
		}
		if waited > handshakeTimeout {
			sc.kickIfUnseen()
		}
		spinloop()
	}
}

// pollWithOthers uses gVisor's dispatcher, in which one thread polls for all tasks, and runs each as it comes back.
func (sc *sharedContext) pollWithOthers() {
	for sc.isWithGuest() {
		events := dispatcher.waitFor(sc)
		if events&sharedContextSlowPath != 0 {
			return
		}
		if events&sharedContextKicked != 0 {
			sc.kickIfUnseen()
			sc.kicked = true
		}
	}
}

// lendCPU lets a stub thread that waits for this same CPU run at once. If that is
// back before the sentry's next turn, neither the sleep nor the call to end it is needed.
func (sc *sharedContext) lendCPU() {
	if sc.isWithGuest() && !sc.isAcked() {
		hostsyscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

func (sc *sharedContext) sleep() error {
	sc.disableSentryFastPath()
	sc.kickIfUnseen()
	sc.sleepHoldingProcessor()
	return sc.sleepOnState(sysmsg.ContextStateNone)
}

// sleepHoldingProcessor waits without telling Go's scheduler, which would pass the P to
// another thread and take it back. That doubles the host's context switches.
// One P always stays free for the rest of the sentry, and the collector's signal ends the wait.
func (sc *sharedContext) sleepHoldingProcessor() {
	waiters := rawWaiters.Add(1)
	defer rawWaiters.Add(-1)
	if int(waiters) >= stubThreads() || !sc.isWithGuest() {
		return
	}
	timeout := unix.NsecToTimespec(longestRawWait.Nanoseconds())
	// The caller looks at the state again, whatever ends this wait.
	_ = hostsyscall.RawSyscallErrno6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&sc.shared.State)),
		linux.FUTEX_WAIT, uintptr(sysmsg.ContextStateNone), uintptr(unsafe.Pointer(&timeout)), 0, 0)
}
