package sandbox

import (
	"cmp"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

// The kinds of isolation.
const (
	GVisor  = "gvisor"
	MicroVM = "microvm"
)

// The least and the most that a sandbox can ask for on any server.
const (
	MaxCPUs         = 64
	MinMemoryMiB    = 64
	MinDiskMiB      = 16
	MaxDiskMiB      = 1 << 20
	MinProcesses    = 16
	MaxProcesses    = 16384
	MaxGPUs         = 64
	processesPerMiB = 4
)

// CheckIsolation accepts an empty isolation too.
func CheckIsolation(field, isolation string) error {
	if isolation != "" && isolation != GVisor && isolation != MicroVM {
		return errdefs.Field(field, "must be %s or %s", GVisor, MicroVM)
	}
	return nil
}

// Resources are a machine's isolation and size. A snapshot freezes them.
type Resources struct {
	Isolation    string
	CPUs         int
	MemoryMiB    int
	DiskMiB      int
	MaxProcesses int
	// GPUs is zero in a snapshot's resources.
	GPUs int `json:",omitempty"`
}

// MaxFiles is how many files the isolating kernel has room for in its memory.
// The disk holds more, unless its runtime is of format 1.
func (r Resources) MaxFiles() int {
	return r.MemoryMiB * 256
}

// QuotaUse is what one sandbox of this size counts as.
func (r Resources) QuotaUse() quota.Use {
	return quota.Use{Sandboxes: 1, CPUs: r.CPUs, MemoryMiB: r.MemoryMiB, GPUs: r.GPUs}
}

// Over takes the isolation from base, and each size that r leaves at zero.
func (r Resources) Over(base Resources) Resources {
	return Resources{
		Isolation:    base.Isolation,
		CPUs:         cmp.Or(r.CPUs, base.CPUs),
		MemoryMiB:    cmp.Or(r.MemoryMiB, base.MemoryMiB),
		DiskMiB:      cmp.Or(r.DiskMiB, base.DiskMiB),
		MaxProcesses: cmp.Or(r.MaxProcesses, base.MaxProcesses),
		GPUs:         cmp.Or(r.GPUs, base.GPUs),
	}
}

// CheckFilesRunAs refuses resources in which a machine with r's could not boot afresh on its files.
func (r Resources) CheckFilesRunAs(wanted Resources) error {
	if wanted.Isolation != r.Isolation {
		return errdefs.Field("isolation", "is %s for this snapshot", r.Isolation)
	}
	if r.Isolation == MicroVM && wanted.DiskMiB < r.DiskMiB {
		return errdefs.Field("disk_mib", "is %d for this snapshot, and a microVM's can only grow", r.DiskMiB)
	}
	return nil
}

// CheckMemoryRunsAs refuses resources in which a machine with r's could not go on with its memory.
func (r Resources) CheckMemoryRunsAs(wanted Resources) error {
	if err := r.CheckFilesRunAs(wanted); err != nil {
		return err
	}
	if wanted.GPUs > 0 {
		return errdefs.Field("gpus", "go only with a snapshot's files, so set files_only")
	}
	return r.checkHotPlug(wanted)
}

// checkHotPlug refuses what QEMU's microvm machine cannot do: it has no way to add or remove CPUs or memory.
func (r Resources) checkHotPlug(wanted Resources) error {
	const fixed = "cannot change in a microVM that keeps its memory; create one of that size from a snapshot, with files_only"
	switch {
	case r.Isolation != MicroVM:
		return nil
	case wanted.CPUs != r.CPUs:
		return errdefs.Field("cpus", fixed)
	case wanted.MemoryMiB != r.MemoryMiB:
		return errdefs.Field("memory_mib", fixed)
	}
	return nil
}
