package cgroup

import (
	"errors"
	"io/fs"
	"runtime"
	"strings"
)

// Limits bounds a group.
type Limits struct {
	CPUs        int
	MemoryBytes int64
	Tasks       int
}

// SetLimits applies limits to a group that is within them.
func (g Group) SetLimits(limits Limits) error {
	memoryErr := g.limitMemory(limits.MemoryBytes)
	tasksErr := g.write(g.mounts.PIDs, "pids.max", limits.Tasks)
	if limits.CPUs >= runtime.NumCPU() {
		return errors.Join(memoryErr, tasksErr)
	}
	cpusErr := g.SetCPUs(limits.CPUs)
	return errors.Join(memoryErr, tasksErr, cpusErr)
}

// ChangeLimits is SetLimits for a group that may have had fewer CPUs.
func (g Group) ChangeLimits(limits Limits) error {
	err := g.SetLimits(limits)
	if err != nil || limits.CPUs < runtime.NumCPU() {
		return err
	}
	return g.SetCPUs(limits.CPUs)
}

// cpuPeriod is the kernel's default period for CPU quotas, in microseconds.
const cpuPeriod = 100_000

// SetCPUs limits the group's CPU time. Unlike SetLimits, it also lifts an earlier limit if the group may use every CPU.
func (g Group) SetCPUs(cpus int) error {
	file := "cpu.cfs_quota_us"
	unlimited := "-1"
	if g.mounts.V2 {
		file = "cpu.max"
		unlimited = "max"
	}
	if cpus >= runtime.NumCPU() {
		return g.write(g.mounts.CPU, file, unlimited)
	}
	return g.write(g.mounts.CPU, file, cpus*cpuPeriod)
}

// limitMemory also turns swap off, since a sandbox's memory holds its secrets, and swapping would let it pass its limit.
func (g Group) limitMemory(bytes int64) error {
	if !g.mounts.V2 {
		limitErr := g.write(g.mounts.Memory, "memory.limit_in_bytes", bytes)
		swapErr := g.write(g.mounts.Memory, "memory.swappiness", 0)
		return errors.Join(limitErr, swapErr)
	}
	err := g.write(g.mounts.Memory, "memory.swap.max", 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return g.write(g.mounts.Memory, "memory.max", bytes)
}

// priority is a CPU priority, as each of the kernel's three files for that would have it.
type priority struct{ idle, weight, shares string }

var (
	idlePriority   = priority{idle: "1", weight: "1", shares: "2"}
	normalPriority = priority{idle: "0", weight: "100", shares: "1024"}
)

// SetIdle says whether the group runs only on the CPU time that its siblings do not want.
func (g Group) SetIdle(idle bool) error {
	wanted := normalPriority
	if idle {
		wanted = idlePriority
	}
	err := g.write(g.mounts.CPU, "cpu.idle", wanted.idle)
	if !errors.Is(err, fs.ErrNotExist) { // The file exists since Linux 5.15.
		return err
	}
	if g.mounts.V2 {
		return g.write(g.mounts.CPU, "cpu.weight", wanted.weight)
	}
	return g.write(g.mounts.CPU, "cpu.shares", wanted.shares)
}

// IsIdle reports what SetIdle has last set.
func (g Group) IsIdle() bool {
	has := func(file, value string) bool { return strings.TrimSpace(g.read(g.mounts.CPU, file)) == value }
	return has("cpu.idle", idlePriority.idle) || has("cpu.weight", idlePriority.weight) || has("cpu.shares", idlePriority.shares)
}
