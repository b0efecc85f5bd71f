package systrap

import "sync/atomic"

// mayPoll reports whether both sides of sc's next handover should poll. That takes a sixth
// of the time of sleeping if each has a CPU, and eight times as long if they share one.
func (sc *sharedContext) mayPoll() bool {
	// The sandbox's quota pays for both sides.
	mostAwake := max(stubThreads()/2, 1)
	if !sc.credit.polls || int(fastpath.nrMaxAwakeStubThreads.Load()) > mostAwake {
		return false
	}
	return host.hasSpareCPU(sc.startWaitingTS)
}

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
	firstCredit       = 16
	mostDoublings     = 8
	mostCredit        = firstCredit << mostDoublings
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

func (c *pollingCredit) polledInVain() {
	c.balance = max(c.balance-costOfLateness, 0)
	if c.balance == 0 {
		c.polls = false
		c.doublings = min(c.doublings+1, mostDoublings)
	}
}

// hostLoad has no timer. A task that wants to poll takes the next sample, so an idle sandbox takes none.
type hostLoad struct {
	isBusy func() bool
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

// PollUnless must be called before New. Without it nothing polls.
func PollUnless(hostIsBusy func() bool) {
	host.isBusy = hostIsBusy
}

func (h *hostLoad) hasSpareCPU(now int64) bool {
	if neverEnableFastPath || h.isBusy == nil {
		return false
	}
	due := h.nextSample.Load()
	if now >= due && h.nextSample.CompareAndSwap(due, now+int64(sampleEvery*deepSleepTimeout)) {
		h.sample()
	}
	return h.busyness.Load() < fullyBusy/2
}

func (h *hostLoad) sample() {
	busyness := h.busyness.Load() * 3 / 4
	if h.isBusy() {
		busyness += fullyBusy / 4
	}
	h.busyness.Store(busyness)
}
