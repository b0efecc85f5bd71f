package cgroup2fs

import (
	"math"
	"math/bits"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/bitmap"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sync"
)

// Linux's bounds for cpu.max, in microseconds.
const (
	leastQuota  = 1000
	mostQuota   = 1<<44 - 1
	leastPeriod = 1000
	mostPeriod  = 1000000
)

// cpusetPeriod is that over which a cpuset gets no more time than its CPUs have.
const cpusetPeriod = int64(100 * time.Millisecond)

// cpuShare is a quota of CPU time for each period, both in nanoseconds. Its zero value is no limit.
type cpuShare struct {
	quota  int64
	period int64
}

func (s cpuShare) isLimited() bool { return s.quota != 0 }

// bandwidth holds a cgroup to a cpuShare. Time is charged in whole ticks, so the
// cgroup can overdraw its quota. It then pays that back in the next periods.
type bandwidth struct {
	isThrottled atomicbitops.Bool

	mu    sync.Mutex
	spent int64
	// periodEnd is on the monotonic clock.
	periodEnd int64

	periods          int64
	throttledPeriods int64
	throttledTime    int64
}

func (b *bandwidth) chargeTick(now int64, share cpuShare) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refillLocked(now, share)
	b.spent += linux.ClockTick.Nanoseconds()
	b.throttleLocked(now, share)
}

// delay returns how long a task must wait for the next period, or zero if it may run.
func (b *bandwidth) delay(now int64, share cpuShare) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !share.isLimited() {
		b.spent = 0
		b.isThrottled.Store(false)
		return 0
	}
	b.refillLocked(now, share)
	b.throttleLocked(now, share)
	if !b.isThrottled.Load() {
		return 0
	}
	return time.Duration(b.periodEnd - now)
}

func (b *bandwidth) refillLocked(now int64, share cpuShare) {
	if now < b.periodEnd {
		return
	}
	passed := (now-b.periodEnd)/share.period + 1
	b.periodEnd += passed * share.period
	b.periods++
	b.isThrottled.Store(false)
	if passed > b.spent/share.quota { // The product below could overflow.
		b.spent = 0
		return
	}
	b.spent -= passed * share.quota
}

// throttleLocked lets a cgroup that has spent exactly its quota run on. Otherwise one thread would lose time to a quota of one CPU.
func (b *bandwidth) throttleLocked(now int64, share cpuShare) {
	if b.spent <= share.quota || b.isThrottled.Load() {
		return
	}
	b.isThrottled.Store(true)
	b.throttledPeriods++
	b.throttledTime += b.periodEnd - now
}

func (b *bandwidth) counts() (periods, throttledPeriods, throttledMicroseconds int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.periods, b.throttledPeriods, time.Duration(b.throttledTime).Microseconds()
}

func (cc *cpu) share() cpuShare {
	quota := cc.maxUSec.Load()
	if quota == math.MaxInt64 {
		return cpuShare{}
	}
	return cpuShare{quota: quota * int64(time.Microsecond), period: cc.periodUSec.Load() * int64(time.Microsecond)}
}

// admitCPUMax is called before a quota and a period are stored.
func admitCPUMax(quota, period int64) error {
	if period < leastPeriod || period > mostPeriod {
		return linuxerr.EINVAL
	}
	if quota == math.MaxInt64 {
		return nil
	}
	if quota < leastQuota || quota > mostQuota {
		return linuxerr.EINVAL
	}
	kernel.NoteCgroupLimit()
	return nil
}

// share stands in for an affinity, since the sentry cannot choose among the host's CPUs.
func (cs *cpuset) share(k *kernel.Kernel) cpuShare {
	if cs.wanted.Load() == 0 {
		return cpuShare{}
	}
	cpus := cs.effective(k)
	if cpus == allCPUs(k) {
		return cpuShare{}
	}
	return cpuShare{quota: int64(bits.OnesCount64(cpus)) * cpusetPeriod, period: cpusetPeriod}
}

// effective is the part of cpuset.cpus that the parent has, or all that the parent has if that part is empty.
func (cs *cpuset) effective(k *kernel.Kernel) uint64 {
	if cs == nil {
		return allCPUs(k)
	}
	above := cs.parent.effective(k)
	if common := above & cs.wanted.Load(); common != 0 {
		return common
	}
	return above
}

func (cs *cpuset) want(cpus *bitmap.Bitmap) {
	var wanted uint64
	for _, cpu := range cpus.ToSlice() {
		wanted |= 1 << cpu
	}
	cs.wanted.Store(wanted)
	if wanted != 0 {
		kernel.NoteCgroupLimit()
	}
}

// allCPUs has one bit for each CPU, of which a sandbox has at most 64.
func allCPUs(k *kernel.Kernel) uint64 {
	return 1<<k.ApplicationCores() - 1
}

// Cpuset implements kernel.Cgroup2Limits.
func (c *cgroup) Cpuset(k *kernel.Kernel) (cpus uint64, isNarrowed bool) {
	cpus = c.closestCpuset().effective(k)
	return cpus, cpus != allCPUs(k)
}
