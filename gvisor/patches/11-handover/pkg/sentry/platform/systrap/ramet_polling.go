package systrap

import (
	"runtime"
	"sync/atomic"
)

// mayPoll reports whether both sides of sc's next handover should poll. That takes a sixth
// of the time of sleeping if each has a CPU, and eight times as long if they share one.
func (sc *sharedContext) mayPoll() bool {
	awake := int(awakeTasks.Load())
	if !sc.credit.polls || awake > mostAwakePerCPU*stubThreads() {
		return false
	}
	return host.hasSpareCPU(sc.startWaitingTS, awake)
}

// mostAwakePerCPU ends polling in a sandbox whose tasks mostly wait for its own CPUs.
const mostAwakePerCPU = 3

// awakeTasks counts the tasks that run in the guest or in the sentry, or wait for a CPU.
var awakeTasks atomic.Int32

// pollingCredit keeps what a task loses by polling in vain to a small part of what its handovers cost anyway.
//
// A task earns credit with each handover, and polls until that is spent. Each time that it runs out,
// it saves up twice as much for the next try. The longest try keeps two threads runnable for
// some milliseconds, which makes the host's scheduler move one of them to an idle CPU.
type pollingCredit struct {
	polls     bool
	balance   int
	doublings int
}

const (
	creditForSleeping = 1
	creditForPolling  = 4
	costOfLateness    = 64
	// costOfWaste is for polling that has done some good: it has served other tasks, or saved time at the cost of quota.
	costOfWaste   = 16
	firstCredit   = 16
	mostDoublings = 8
	mostCredit    = firstCredit << mostDoublings
)

func (c *pollingCredit) slept() {
	c.balance = min(c.balance+creditForSleeping, mostCredit)
	if c.balance >= firstCredit<<c.doublings {
		c.polls = true
	}
}

func (c *pollingCredit) polledInTime() {
	c.balance = min(c.balance+creditForPolling, mostCredit)
	if c.balance == mostCredit {
		c.doublings = 0
	}
}

func (c *pollingCredit) spend(cost int) {
	c.balance = max(c.balance-cost, 0)
	if c.balance == 0 {
		c.polls = false
		c.doublings = min(c.doublings+1, mostDoublings)
	}
}

// hostLoad has no timer. A task that wants to poll takes the next sample, so an idle sandbox takes none.
type hostLoad struct {
	runnable func() int
	// nextSample is in cputicks.
	nextSample atomic.Int64
	// busyness is a moving average of the samples, from 0 to fullyBusy.
	busyness atomic.Int32
}

const (
	fullyBusy = 1024
	// sampleEvery is in units of deepSleepTimeout, and comes to a millisecond.
	sampleEvery = 50
)

var host hostLoad

// EnablePolling must be called before New. runnable counts the host's threads that run or wait for a CPU.
func EnablePolling(runnable func() int) {
	host.runnable = runnable
	fastpath.sentryFastPathEnabled.Store(true) // The dispatcher then polls for whichever task asks.
}

func (h *hostLoad) hasSpareCPU(now int64, awake int) bool {
	if neverEnableFastPath || h.runnable == nil {
		return false
	}
	due := h.nextSample.Load()
	if now >= due && h.nextSample.CompareAndSwap(due, now+int64(sampleEvery*deepSleepTimeout)) {
		h.sample(awake)
	}
	return h.busyness.Load() < fullyBusy/2
}

// sample leaves out the sandbox's other tasks: if only those wait, polling takes nothing from anyone else.
func (h *hostLoad) sample(awake int) {
	busyness := h.busyness.Load() * 3 / 4
	if h.runnable()-(awake-1) > runtime.NumCPU() {
		busyness += fullyBusy / 4
	}
	h.busyness.Store(busyness)
}
