package kernel

import (
	"math/bits"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/kernel/sched"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// Cgroup2Limits is the part of a Cgroup2 that enforces its limits and those of its ancestors.
type Cgroup2Limits interface {
	// ChargeTick counts one tick of CPU time.
	ChargeTick(k *Kernel)

	// WantsCheck reports whether a running task must leave its program to call Enforce.
	WantsCheck() bool

	// Enforce may kill a process. It returns how long t must wait before it asks again, or zero if t may run.
	Enforce(t *Task) time.Duration

	// HasRoom is pgalloc.CgroupHasRoom. It kills nothing.
	HasRoom(k *Kernel, more uint64) bool

	// KillForMemory kills a process of the cgroup because the whole sandbox is out of memory.
	KillForMemory(ctx context.Context, victim *ThreadGroup)

	// OOMKills counts the processes of the cgroup and its descendants that were killed for memory.
	OOMKills() uint64

	// Cpuset returns the CPUs that the cgroup's tasks may use, and whether that is fewer than all.
	Cpuset(k *Kernel) (cpus uint64, isNarrowed bool)
}

// cgroupsHaveLimits spares a sandbox that has set no limit all the work of enforcing one.
// It is not saved: a restore looks for limits again.
var cgroupsHaveLimits atomic.Bool

// NoteCgroupLimit must be called when a cgroup gets a limit.
func NoteCgroupLimit() {
	cgroupsHaveLimits.Store(true)
}

// awaitCgroup holds t back while its cgroup is out of memory or of CPU time.
// Init is never held, so that it can always answer the host.
func (t *Task) awaitCgroup() (waited bool) {
	if !cgroupsHaveLimits.Load() || t.tg == t.k.globalInit {
		return false
	}
	delay := t.Cgroup2().Enforce(t)
	if delay == 0 {
		return false
	}
	_, _ = t.BlockWithTimeout(nil, true, delay) // An interrupt ends the wait too.
	return true
}

// tickCgroups charges a tick to the cgroup of each task that the ticker has picked.
func (k *Kernel) tickCgroups(picked, all []*Task) {
	if !cgroupsHaveLimits.Load() {
		return
	}
	for _, t := range picked {
		if state := t.TaskGoroutineState(); state == TaskGoroutineRunningApp || state == TaskGoroutineRunningSys {
			t.Cgroup2().ChargeTick(k)
		}
	}
	for _, t := range all {
		if t.TaskGoroutineState() == TaskGoroutineRunningApp && t.Cgroup2().WantsCheck() {
			t.p.Interrupt() // Unlike Task.interrupt, this cuts no system call short.
		}
	}
}

// MemoryTouched returns the bytes of main memory that tg maps, and that held data at the last scan.
func (tg *ThreadGroup) MemoryTouched() uint64 {
	memory := tg.memoryManager()
	if memory == nil {
		return 0
	}
	return memory.MemoryTouched()
}

// EffectiveCPUMask is the part of t's affinity that lies in its cpuset, or the whole cpuset if none does.
func (t *Task) EffectiveCPUMask() sched.CPUSet {
	wanted := t.CPUMask()
	cpus, isNarrowed := t.cpuset()
	if !isNarrowed {
		return wanted
	}
	if common := cpus & cpuBits(wanted); common != 0 {
		cpus = common
	}
	mask := sched.NewCPUSet(t.k.applicationCores)
	for ; cpus != 0; cpus &= cpus - 1 {
		mask.Set(uint(bits.TrailingZeros64(cpus)))
	}
	return mask
}

// CpusetAllows reports whether t's cpuset has any CPU of mask.
func (t *Task) CpusetAllows(mask sched.CPUSet) bool {
	cpus, isNarrowed := t.cpuset()
	return !isNarrowed || cpus&cpuBits(mask) != 0
}

// cpuInCpuset returns the CPU on which t is said to run.
func (t *Task) cpuInCpuset() int32 {
	cpu := t.cpu.Load()
	cpus, isNarrowed := t.cpuset()
	if !isNarrowed || cpus&(1<<uint32(cpu)) != 0 {
		return cpu
	}
	return int32(bits.TrailingZeros64(cpus))
}

func (t *Task) cpuset() (cpus uint64, isNarrowed bool) {
	if !cgroupsHaveLimits.Load() {
		return 0, false
	}
	return t.Cgroup2().Cpuset(t.k)
}

func cpuBits(mask sched.CPUSet) (cpus uint64) {
	mask.ForEachCPU(func(cpu uint) { cpus |= 1 << cpu })
	return cpus
}

func init() {
	pgalloc.CgroupHasRoom = func(ctx context.Context, more uint64) bool {
		if !cgroupsHaveLimits.Load() {
			return true
		}
		t := TaskFromContext(ctx)
		return t == nil || t.tg == t.k.globalInit || t.Cgroup2().HasRoom(t.k, more)
	}
}
