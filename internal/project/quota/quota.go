// Package quota holds each project to the limits that the operator has set for it: what it runs at once, and how fast it makes requests.
package quota

import (
	"context"

	"ramet/internal/sys/errdefs"
)

// Use is a number of running sandboxes, and the sum of their resources.
type Use struct {
	Sandboxes int `json:"sandboxes,omitempty"`
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	GPUs      int `json:"gpus,omitempty"`
}

// Plus returns the sum of two uses.
func (u Use) Plus(other Use) Use {
	u.Sandboxes += other.Sandboxes
	u.CPUs += other.CPUs
	u.MemoryMiB += other.MemoryMiB
	u.GPUs += other.GPUs
	return u
}

// Minus returns what is left without the other use.
func (u Use) Minus(other Use) Use {
	u.Sandboxes -= other.Sandboxes
	u.CPUs -= other.CPUs
	u.MemoryMiB -= other.MemoryMiB
	u.GPUs -= other.GPUs
	return u
}

// Quota is a project's limits. A zero field sets no limit.
type Quota struct {
	Use
	RequestsPerSecond int `json:"requests_per_second,omitempty"`
	// VolumeMiB bounds the sizes of the project's volumes together, however much of them is used.
	VolumeMiB   int `json:"volume_mib,omitempty"`
	ArtifactMiB int `json:"artifact_mib,omitempty"`
	// Isolation is the default of the project's sandboxes. A sandbox or its template can name another.
	Isolation string `json:"isolation,omitempty"`
}

// checkRoom refuses only a resource of which more is wanted, so that a project above its quota can still give some up.
func (q Quota) checkRoom(used, more Use) error {
	resources := []struct {
		unit              string
		used, more, limit int
	}{
		{"sandboxes", used.Sandboxes, more.Sandboxes, q.Sandboxes},
		{"CPUs", used.CPUs, more.CPUs, q.CPUs},
		{"MiB of memory", used.MemoryMiB, more.MemoryMiB, q.MemoryMiB},
		{"GPUs", used.GPUs, more.GPUs, q.GPUs},
	}
	for _, r := range resources {
		if r.more > 0 && r.limit != 0 && r.used+r.more > r.limit {
			return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d %s; pause or delete a sandbox", r.limit, r.unit)
		}
	}
	return nil
}

// Store keeps quotas. A write that has returned survives a power cut.
type Store interface {
	PutQuota(ctx context.Context, project string, quota Quota) error
	Quotas(ctx context.Context) (map[string]Quota, error)
	// Running adds up a project's sandboxes on all nodes.
	Running(ctx context.Context, project string) (Use, error)
}
