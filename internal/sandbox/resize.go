package sandbox

import (
	"cmp"
	"context"
	"errors"

	"ramet/internal/sys/errdefs"
)

// over fills in what a size leaves out.
func (s Resources) over(base Resources) Resources {
	return Resources{base.Isolation, cmp.Or(s.CPUs, base.CPUs), cmp.Or(s.MemoryMiB, base.MemoryMiB), cmp.Or(s.DiskMiB, base.DiskMiB), cmp.Or(s.MaxProcesses, base.MaxProcesses), cmp.Or(s.GPUs, base.GPUs)}
}

// checkFixedSize refuses what QEMU's microvm machine cannot do: it has no way to add or remove CPUs or memory.
func checkFixedSize(from, to Resources) error {
	const fixed = "cannot change in a microVM that keeps its memory; create one of that size from a snapshot, with files_only"
	if from.Isolation == MicroVM && to.CPUs != from.CPUs {
		return errdefs.Field("cpus", fixed)
	} else if from.Isolation == MicroVM && to.MemoryMiB != from.MemoryMiB {
		return errdefs.Field("memory_mib", fixed)
	}
	return nil
}

// checkRunsAs refuses a size or an isolation that a saved machine cannot take.
func checkRunsAs(saved Resources, withMemory bool, to Resources) error {
	if to.Isolation != saved.Isolation {
		return errdefs.Field("isolation", "is %s for this snapshot", saved.Isolation)
	} else if saved.Isolation == MicroVM && to.DiskMiB < saved.DiskMiB {
		return errdefs.Field("disk_mib", "is %d for this snapshot, and a microVM's can only grow", saved.DiskMiB)
	} else if withMemory && to.GPUs > 0 {
		return errdefs.Field("gpus", "go only with a snapshot's files, so set files_only")
	} else if withMemory {
		return checkFixedSize(saved, to)
	}
	return nil
}

// checkResize looks only at what changes, since the limits may have been lowered.
func (l Limits) checkResize(from, to Resources) (err error) {
	if err = checkFixedSize(from, to); to.CPUs != from.CPUs {
		err = cmp.Or(err, within("cpus", to.CPUs, 1, l.mostCPUs()))
	}
	if to.MemoryMiB != from.MemoryMiB {
		err = cmp.Or(err, within("memory_mib", to.MemoryMiB, max(MinMemoryMiB, (from.MaxProcesses+processesPerMiB-1)/processesPerMiB), l.mostMemory()))
	}
	if to.DiskMiB < from.DiskMiB {
		err = cmp.Or[error](err, errdefs.Field("disk_mib", "can only grow, from %d", from.DiskMiB))
	} else if to.DiskMiB > from.DiskMiB {
		err = cmp.Or(err, within("disk_mib", to.DiskMiB, from.DiskMiB, l.mostDisk()))
	}
	return err
}

// Resize changes a sandbox's CPUs, memory or disk, and leaves what is zero as it is. Its programs run on.
func (m *Manager) Resize(ctx context.Context, project, id string, cpus, memoryMiB, diskMiB int) (record Record, err error) {
	resized := func(before Record) error {
		record = before
		record.Resources = Resources{CPUs: cpus, MemoryMiB: memoryMiB, DiskMiB: diskMiB}.over(before.Resources)
		return m.config.Limits.checkResize(before.Resources, record.Resources)
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		if err := resized(in.record); err != nil || record.Resources == in.record.Resources {
			return err
		}
		return m.resizeLocked(in, record)
	}, func(paused Record) error {
		if err := resized(paused); err != nil {
			return err
		} else if err := m.checkPausedResize(paused, record.Resources); err != nil {
			return err
		}
		return m.config.Store.CommitSandboxes(context.WithoutCancel(ctx), &record)
	})
	return record, err
}

// checkPausedResize refuses a size in which the sandbox could not resume.
func (m *Manager) checkPausedResize(paused Record, to Resources) error {
	if to.CPUs > paused.CPUs || to.MemoryMiB > paused.MemoryMiB {
		if most, _ := m.config.Quotas.Get(paused.Project); to.CPUs > cmp.Or(most.CPUs, to.CPUs) || to.MemoryMiB > cmp.Or(most.MemoryMiB, to.MemoryMiB) {
			return errdefs.New(errdefs.LimitReached, "this size alone would pass the project's quota")
		}
	}
	if to.MemoryMiB >= paused.MemoryMiB {
		return nil
	}
	saved, err := m.config.Snapshots.Load(paused.Snapshot, true)
	if err != nil {
		return err
	}
	defer saved.Close()
	if to.MemoryMiB < saved.Resources().MemoryMiB {
		return errdefs.New(errdefs.Conflict, "only a running sandbox can show that it fits into less memory; resume it first")
	}
	return nil
}

// resizeLocked changes the machine first. If the server dies then, the next one undoes that.
func (m *Manager) resizeLocked(in *instance, record Record) error {
	from, to := in.record.Resources, record.Resources
	<-in.connected
	settle, err := m.reserveResize(record.Project, from, to)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.machines.startTimeout())
	defer cancel()
	var late error
	if to.Isolation == MicroVM { // Its disk cannot shrink back, so the record goes first, and the next server would finish the work.
		if err = m.update(&record); err == nil {
			late = in.machine.Resize(ctx, from, to)
		}
	} else if err = in.machine.Resize(ctx, from, to); err == nil {
		if err = m.update(&record); err != nil {
			err = errors.Join(err, in.machine.Resize(ctx, to, from))
		}
	}
	if err != nil {
		settle(from)
		return err
	}
	settle(to)
	m.setRecord(in, record)
	m.meter(in)
	return late
}
