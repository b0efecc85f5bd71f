package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"ramet/internal/fault"
)

// keep puts a snapshot on the disk if there is room, and then writes the record
// that names it. replaces is one that the record will name no more.
func (m *Manager) keep(project, name, replaces string, saved Snapshot, filesOnly bool, write func(context.Context) error) error {
	var reserved int64
	err := m.config.Backend.Keep(name, saved, filesOnly, func(bytes int64) error {
		reserved = bytes
		if m.config.Host.DiskLeft() < m.reservedDisk.Add(bytes) {
			return syscall.ENOSPC
		}
		used, err := m.storageOf(context.Background(), project, name, replaces)
		return cmp.Or(err, m.checkRoom(used+bytes))
	})
	if m.reservedDisk.Add(-reserved); err != nil {
		return explainFullDisk(err)
	}
	return m.commitKept(project, name, replaces, write)
}

// keepAside is keep for a snapshot that is soon discarded, and counts against no quota.
func (m *Manager) keepAside(name string, saved Snapshot, filesOnly bool) error {
	return m.config.Backend.Keep(name, saved, filesOnly, func(bytes int64) error {
		if m.config.Host.DiskLeft() < m.reservedDisk.Load()+bytes {
			return syscall.ENOSPC
		}
		return nil
	})
}

// commitKept writes the record that names a newly kept snapshot, if there is room for that.
// After most errors the write may yet survive, so the snapshot is left for the next start to judge.
func (m *Manager) commitKept(project, name, replaces string, write func(context.Context) error) error {
	ctx := context.Background()
	if m.config.Limits.ProjectStorageMiB > 0 {
		unlock, _ := m.lockKey(ctx, project, "\nstorage") // Only its context could make it fail.
		defer unlock()
	}
	used, err := m.storageOf(ctx, project, name, replaces)
	if err = cmp.Or(err, m.checkRoom(used)); err != nil {
		m.discard(name)
		return err
	}
	if err = write(ctx); fault.Is(err, fault.Conflict) || fault.Is(err, fault.NoSpace) {
		m.discard(name)
	}
	return err
}

// storageOf measures a project's snapshots, with one more and one less. Without a quota it is zero.
func (m *Manager) storageOf(ctx context.Context, project, with, without string) (int64, error) {
	if m.config.Limits.ProjectStorageMiB == 0 {
		return 0, nil
	}
	names, err := m.config.Store.SnapshotsInUse(ctx, project)
	names = slices.DeleteFunc(names, func(name string) bool { return name == without })
	return m.config.Backend.KeptBytes(append(names, with)...), err
}

// checkRoom also keeps snapshots from filling the disk under the running sandboxes.
func (m *Manager) checkRoom(used int64) error {
	if most := int64(m.config.Limits.ProjectStorageMiB); most > 0 && used > most<<20 {
		return fault.New(fault.NoSpace, "the project's snapshots and paused sandboxes may take %d MiB together", most)
	}
	if m.config.Host.DiskLeft() < 0 {
		return explainFullDisk(syscall.ENOSPC)
	}
	return nil
}

func explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fault.New(fault.NoSpace, "the host's disk has no room for the snapshot")
	}
	return err
}

func (m *Manager) discard(snapshot string) {
	if snapshot == "" {
		return
	}
	if err := m.config.Backend.Discard(snapshot); err != nil {
		m.config.Log.Error("a snapshot could not be removed, and is left for the next start", "snapshot", snapshot, "error", err)
	}
}

// without takes the needed snapshots out of kept. It sorts needed.
func without(kept, needed []string) []string {
	slices.Sort(needed)
	return slices.DeleteFunc(kept, func(name string) bool {
		_, isNeeded := slices.BinarySearch(needed, name)
		return isNeeded
	})
}
