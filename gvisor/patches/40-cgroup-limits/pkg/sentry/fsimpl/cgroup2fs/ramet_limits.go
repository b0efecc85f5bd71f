package cgroup2fs

import (
	"time"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

// A cgroup lies in the sentry's heap, so their number and the length of their paths need bounds.
const (
	memoryPerCgroup = 128 << 10
	mostLevels      = 128
)

func (c *cgroup) hasRoomForChild() bool {
	root := c.fs.root.Inode().(*cgroup)
	return c.level < mostLevels && uint64(root.nrDescendants.Load()) < usage.MaximumTotalMemoryBytes/memoryPerCgroup
}

func (c *cgroup) closestMemory() *memory {
	m, _ := c.closestCtrls.Load()[kernel.Cgroup2Memory].(*memory)
	return m
}

func (c *cgroup) closestCPU() *cpu {
	cc, _ := c.closestCtrls.Load()[kernel.Cgroup2CPU].(*cpu)
	return cc
}

func (c *cgroup) closestCpuset() *cpuset {
	cs, _ := c.closestCtrls.Load()[kernel.Cgroup2CPUSet].(*cpuset)
	return cs
}

// ChargeTick implements kernel.Cgroup2Limits.
func (c *cgroup) ChargeTick(k *kernel.Kernel) {
	for cc := c.closestCPU(); cc != nil; cc = cc.parent {
		if share := cc.share(); share.isLimited() {
			cc.bandwidth.chargeTick(monotonicNow(k), share)
		}
	}
	for cs := c.closestCpuset(); cs != nil; cs = cs.parent {
		if share := cs.share(k); share.isLimited() {
			cs.bandwidth.chargeTick(monotonicNow(k), share)
		}
	}
}

// WantsCheck implements kernel.Cgroup2Limits.
func (c *cgroup) WantsCheck() bool {
	for cc := c.closestCPU(); cc != nil; cc = cc.parent {
		if cc.bandwidth.isThrottled.Load() {
			return true
		}
	}
	for cs := c.closestCpuset(); cs != nil; cs = cs.parent {
		if cs.bandwidth.isThrottled.Load() {
			return true
		}
	}
	return c.closestMemory().isUnderLimit() // Only a scan shows what the task has touched.
}

// Enforce implements kernel.Cgroup2Limits.
func (c *cgroup) Enforce(t *kernel.Task) time.Duration {
	k := t.Kernel()
	for m := c.closestMemory(); m != nil; m = m.parent {
		if m.needsCheck(k) && !m.makeRoom(t, k) {
			return memoryPoll
		}
	}
	var delay time.Duration
	for cc := c.closestCPU(); cc != nil; cc = cc.parent {
		if cc.bandwidth.isThrottled.Load() {
			delay = max(delay, cc.bandwidth.delay(monotonicNow(k), cc.share()))
		}
	}
	for cs := c.closestCpuset(); cs != nil; cs = cs.parent {
		if cs.bandwidth.isThrottled.Load() {
			delay = max(delay, cs.bandwidth.delay(monotonicNow(k), cs.share(k)))
		}
	}
	return delay
}

func monotonicNow(k *kernel.Kernel) int64 {
	return k.MonotonicClock().Now().Nanoseconds()
}

// passUsageToParentLocked keeps what a removed cgroup has used in the counts of its ancestors.
//
// Preconditions: filesystem.treeMu must be locked.
func (c *cgroup) passUsageToParentLocked(ctx context.Context) {
	if cc, ok := c.ctrls[kernel.Cgroup2CPU].(*cpu); ok {
		c.reparentCPUOnDisableLocked(cc)
	}
	passChargesToParent(ctx, c.ctrls[kernel.Cgroup2Memory])
}

// ResumeLimits must be called before a restored kernel starts.
func ResumeLimits(k *kernel.Kernel) {
	root := k.Cgroup2FS().RootCgroup().(*cgroup)
	root.fs.treeMu.RLock()
	defer root.fs.treeMu.RUnlock()
	root.walkSubtreeLocked(func(c *cgroup) bool {
		if c.hasOwnLimit() {
			kernel.NoteCgroupLimit()
		}
		return true
	})
}

// Preconditions: filesystem.treeMu must be locked.
func (c *cgroup) hasOwnLimit() bool {
	if m, ok := c.ctrls[kernel.Cgroup2Memory].(*memory); ok && m.hasLimit() {
		return true
	}
	if cc, ok := c.ctrls[kernel.Cgroup2CPU].(*cpu); ok && cc.share().isLimited() {
		return true
	}
	cs, ok := c.ctrls[kernel.Cgroup2CPUSet].(*cpuset)
	return ok && cs.wanted.Load() != 0
}
