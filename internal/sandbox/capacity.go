package sandbox

import (
	"fmt"

	"ramet/internal/project/quota"
)

const (
	// StartReserve is memory that is not given to new sandboxes, so that those which run can grow.
	StartReserve = 64 << 20
	// leastDisk is small, since what a project has to leave to the others can be.
	leastDisk = 8 << 20
)

// HostLoad is a measurement of a host.
type HostLoad struct {
	// MemoryLeft and DiskLeft are in bytes.
	MemoryLeft, DiskLeft int64
	BusyCPUs             float64
	Overloaded           bool
}

// Obstacle says what keeps a sandbox off a host, or returns the empty string.
func Obstacle(limit, promised quota.Use, load HostLoad, wanted Resources) string {
	switch {
	case promised.Sandboxes >= limit.Sandboxes:
		return fmt.Sprintf("it runs its limit of %d sandboxes", limit.Sandboxes)
	case promised.CPUs+wanted.CPUs > limit.CPUs:
		return fmt.Sprintf("its limit of %d CPUs is promised", limit.CPUs)
	case promised.MemoryMiB+wanted.MemoryMiB > limit.MemoryMiB:
		return fmt.Sprintf("its limit of %d MiB of memory is promised", limit.MemoryMiB)
	case wanted.GPUs > 0 && promised.GPUs+wanted.GPUs > limit.GPUs:
		return "its GPUs are taken"
	case load.MemoryLeft < StartReserve:
		return "its memory is in use"
	case load.DiskLeft < leastDisk:
		return "its disk is full"
	case load.Overloaded:
		return "its CPUs are overloaded"
	}
	return ""
}

// Capacity is what placement knows of a node.
type Capacity struct {
	// Ready is set once the node can create.
	Ready bool `json:"ready"`
	// Most is the largest sandbox that the node runs, and Limit what it promises to all together.
	Most     quota.Use `json:"most"`
	Limit    quota.Use `json:"limit"`
	Promised quota.Use `json:"promised"`
	// Unplaced is what the node's callers wait for.
	Unplaced quota.Use `json:"unplaced,omitzero"`
	// CPUs and MemoryMiB are really there.
	CPUs          int     `json:"cpus"`
	MemoryMiB     int     `json:"memory_mib"`
	BusyCPUs      float64 `json:"busy_cpus"`
	FreeMemoryMiB int     `json:"free_memory_mib"`
	FreeDiskMiB   int     `json:"free_disk_mib"`
	Overloaded    bool    `json:"overloaded,omitempty"`
}

// CouldRun reports whether the node would take a sandbox if it were empty.
func (c *Capacity) CouldRun(wanted Resources) bool {
	return wanted.CPUs <= c.Most.CPUs && wanted.MemoryMiB <= c.Most.MemoryMiB && wanted.GPUs <= c.Most.GPUs
}

// HasRoom reports whether the node would take a sandbox now.
func (c *Capacity) HasRoom(wanted Resources) bool {
	load := HostLoad{MemoryLeft: int64(c.FreeMemoryMiB) << 20, DiskLeft: int64(c.FreeDiskMiB) << 20, Overloaded: c.Overloaded}
	return c.Ready && c.CouldRun(wanted) && Obstacle(c.Limit, c.Promised, load, wanted) == ""
}

// Fullness goes by what is scarcest, from 0 to 1.
func (c *Capacity) Fullness() float64 {
	memory := 1 - fraction(c.FreeMemoryMiB, c.MemoryMiB)
	cpus := c.BusyCPUs / float64(max(c.CPUs, 1))
	sandboxes := fraction(c.Promised.Sandboxes, c.Limit.Sandboxes)
	return min(1, max(memory, cpus, sandboxes))
}

// Demand is in nodes like this one. What waits counts with all that it has asked for, and GPUs only on a node that has some.
func (c *Capacity) Demand() float64 {
	waiting := max(fraction(c.Unplaced.MemoryMiB, c.MemoryMiB), fraction(c.Unplaced.Sandboxes, c.Limit.Sandboxes))
	demand := c.Fullness() + waiting
	if c.Limit.GPUs > 0 {
		return max(demand, fraction(c.Promised.GPUs+c.Unplaced.GPUs, c.Limit.GPUs))
	}
	return demand
}

func fraction(part, whole int) float64 {
	return float64(part) / float64(max(whole, 1))
}
