package sandbox

import (
	"cmp"
	"math"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

// DefaultSaveInterval is the most that a crash of the host takes from a persistent sandbox.
const DefaultSaveInterval = time.Minute

// DefaultDiskMiB is the size of a sandbox's disk, unless the operator allows less.
const DefaultDiskMiB = 20 << 10

// Limits are what the operator lets the sandboxes have of the host.
type Limits struct {
	// Isolation is that of a sandbox for which nothing else names one. By default it is GVisor.
	Isolation string
	// CPUs and MemoryMiB are what is really there.
	CPUs      int
	MemoryMiB int
	// GPUs are never shared. NoGPUs says why there are none.
	GPUs   int
	NoGPUs string
	// The overcommit ratios cap the sum of what the sandboxes may ask for. Zero is no cap.
	CPUOvercommit    float64
	MemoryOvercommit float64
	MaxSandboxes     int
	// MaxDiskMiB is the largest disk that one sandbox may have. Zero is no cap.
	MaxDiskMiB int
	// ProjectStorageMiB bounds each project's snapshots and pauses together. Zero is no cap.
	ProjectStorageMiB int
	// DefaultTTL and SaveInterval, unless zero, replace the constants DefaultTTL and DefaultSaveInterval.
	DefaultTTL, SaveInterval time.Duration
	// QueueTimeout is how long a create waits for room.
	QueueTimeout time.Duration
	// AwaitNodes has a create wait also if no node of the fleet could ever run it, since such a node may be on its way.
	AwaitNodes bool
}

// Committable is the most that all sandboxes together may be promised.
func (l Limits) Committable() quota.Use {
	return quota.Use{
		Sandboxes: l.MaxSandboxes,
		CPUs:      overcommitted(l.CPUs, l.CPUOvercommit),
		MemoryMiB: overcommitted(l.MemoryMiB, l.MemoryOvercommit),
		GPUs:      l.GPUs,
	}
}

func overcommitted(amount int, ratio float64) int {
	if ratio == 0 {
		return math.MaxInt
	}
	return int(float64(amount) * ratio)
}

// Largest is the most that one sandbox may have.
func (l Limits) Largest() quota.Use {
	committable := l.Committable()
	return quota.Use{
		CPUs:      min(MaxCPUs, committable.CPUs),
		MemoryMiB: min(max(l.MemoryMiB, l.DefaultResources().MemoryMiB), committable.MemoryMiB),
		GPUs:      l.GPUs,
	}
}

func (l Limits) largestDisk() int {
	return min(cmp.Or(l.MaxDiskMiB, MaxDiskMiB), MaxDiskMiB)
}

// DefaultResources are what a sandbox gets unless it asks.
func (l Limits) DefaultResources() Resources {
	return Resources{
		Isolation:    cmp.Or(l.Isolation, GVisor),
		CPUs:         2,
		MemoryMiB:    1024,
		DiskMiB:      min(DefaultDiskMiB, l.largestDisk()),
		MaxProcesses: 1024,
	}
}

// DefaultResourcesIn is DefaultResources for a sandbox that names its isolation.
func (l Limits) DefaultResourcesIn(isolation string) Resources {
	l.Isolation = isolation
	return l.DefaultResources()
}

// CheckResize looks only at what changes, since the limits may have been lowered.
func (l Limits) CheckResize(from, to Resources) error {
	if err := from.checkHotPlug(to); err != nil {
		return err
	}
	if to.CPUs != from.CPUs {
		if err := CheckRange("cpus", to.CPUs, 1, l.Largest().CPUs); err != nil {
			return err
		}
	}
	if to.MemoryMiB != from.MemoryMiB {
		forProcesses := (from.MaxProcesses + processesPerMiB - 1) / processesPerMiB
		if err := CheckRange("memory_mib", to.MemoryMiB, max(MinMemoryMiB, forProcesses), l.Largest().MemoryMiB); err != nil {
			return err
		}
	}
	if to.DiskMiB < from.DiskMiB {
		return errdefs.Field("disk_mib", "can only grow, from %d", from.DiskMiB)
	}
	if to.DiskMiB > from.DiskMiB {
		return CheckRange("disk_mib", to.DiskMiB, from.DiskMiB, l.largestDisk())
	}
	return nil
}

// Timeouts bound the waits for a guest.
type Timeouts struct {
	// Silence is how long an agent may leave a request and a ping unanswered.
	Silence time.Duration
	// Excused reports whether the guests may be frozen, so that their silence says nothing.
	Excused func() bool
}

// Start bounds a boot, a restore or a save. A long limit of silence tells of a slow host.
func (t Timeouts) Start() time.Duration {
	return 2 * max(time.Minute, t.Silence)
}
