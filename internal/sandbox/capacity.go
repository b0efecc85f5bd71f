package sandbox

import (
	"ramet/internal/project/quota"
)

// Capacity is what placement knows of a node.
type Capacity struct {
	// Ready is set once it can create.
	Ready bool `json:"ready"`
	// Most is the largest sandbox that it runs, and Limit what it promises to all together.
	Most     quota.Use `json:"most"`
	Limit    quota.Use `json:"limit"`
	Promised quota.Use `json:"promised"`
	// Unplaced is what its callers wait for.
	Unplaced quota.Use `json:"unplaced,omitzero"`
	// CPUs and MemoryMiB are really there.
	CPUs          int     `json:"cpus"`
	MemoryMiB     int     `json:"memory_mib"`
	BusyCPUs      float64 `json:"busy_cpus"`
	FreeMemoryMiB int     `json:"free_memory_mib"`
	FreeDiskMiB   int     `json:"free_disk_mib"`
	Overloaded    bool    `json:"overloaded,omitempty"`
}

// Capacity is as of the last measurement.
func (m *Manager) Capacity() Capacity {
	l := m.config.Limits
	promised, measured := m.admission.state()
	return Capacity{
		Ready: m.Ready() == nil, Most: quota.Use{CPUs: l.mostCPUs(), MemoryMiB: l.mostMemory(), GPUs: l.GPUs}, Limit: l.committable().use(), Promised: promised.use(), Unplaced: m.unplaced.get(),
		CPUs: l.CPUs, MemoryMiB: l.MemoryMiB, BusyCPUs: measured.busyCPUs, FreeMemoryMiB: int(measured.memoryLeft >> 20), FreeDiskMiB: int(measured.diskLeft >> 20), Overloaded: measured.cpuOverloaded,
	}
}

// CouldRun reports whether it would take a sandbox if it were empty.
func (c *Capacity) CouldRun(shape Resources) bool {
	return shape.CPUs <= c.Most.CPUs && shape.MemoryMiB <= c.Most.MemoryMiB && shape.GPUs <= c.Most.GPUs
}

// HasRoom reports whether it would take a sandbox now.
func (c *Capacity) HasRoom(shape Resources) bool {
	measured := load{memoryLeft: int64(c.FreeMemoryMiB) << 20, diskLeft: int64(c.FreeDiskMiB) << 20, cpuOverloaded: c.Overloaded}
	return c.Ready && c.CouldRun(shape) && obstacle(commitmentOf(c.Limit), commitmentOf(c.Promised), measured, shape) == noObstacle
}

func fraction(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// Fullness goes by what is scarcest, from 0 to 1.
func (c *Capacity) Fullness() float64 {
	return min(1, max(1-fraction(c.FreeMemoryMiB, c.MemoryMiB), c.BusyCPUs/float64(max(c.CPUs, 1)), fraction(c.Promised.Sandboxes, c.Limit.Sandboxes)))
}

// Demand is in nodes like this one. What waits counts with all that it has asked for, and GPUs only on a node that has some.
func (c *Capacity) Demand() float64 {
	waiting := max(fraction(c.Unplaced.MemoryMiB, c.MemoryMiB), fraction(c.Unplaced.Sandboxes, c.Limit.Sandboxes))
	if c.Limit.GPUs > 0 {
		return max(c.Fullness()+waiting, fraction(c.Promised.GPUs+c.Unplaced.GPUs, c.Limit.GPUs))
	}
	return c.Fullness() + waiting
}
