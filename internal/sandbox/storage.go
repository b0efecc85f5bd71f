package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"ramet/internal/sys/errdefs"
)

// urgency says how much of its project's share of the disk a snapshot may take.
type urgency int

const (
	// storedData leaves the project's running sandboxes some room.
	storedData urgency = iota
	// lastSave is a pause or a background save, which may take all the room.
	lastSave
	// forcedPause is one that a shortage has caused. It may also take half of what is kept for other projects.
	forcedPause
)

// isShortage reports whether the host is the cause, for lack of memory or disk.
func (r Reason) isShortage() bool { return r == MemoryPressure || r == DiskPressure }

func urgencyOfPause(cause Reason) urgency {
	if cause.isShortage() {
		return forcedPause
	}
	return lastSave
}

// keep puts a snapshot on the disk if there is room, and then writes the record
// that names it. replaces is one that the record will name no more.
func (m *Manager) keep(project, name, replaces string, saved Snapshot, filesOnly bool, how urgency, write func(context.Context) error) error {
	defer m.arriving.remove(name)
	err := m.config.Snapshots.Put(name, saved, filesOnly, func(bytes int64) error {
		m.arriving.reserve(project, name, bytes)
		// The first only frees room. Without the second, which adds just a list of files, the sandbox would be lost.
		exempt := (replaces != "" && bytes == 0) || (how == forcedPause && bytes < 1<<20)
		if !exempt {
			if err := m.checkShare(project, how); err != nil {
				return err
			}
		}
		used, err := m.storageOf(context.Background(), project, name, replaces)
		if err != nil {
			return err
		}
		return m.checkQuota(used + bytes)
	})
	if err != nil {
		return explainFullDisk(err)
	}
	m.arriving.reserve(project, name, 0)
	return m.commitKept(project, name, replaces, write)
}

// checkShare is the admission of all of a project's snapshots. Those that are arriving count with what they have reserved.
func (m *Manager) checkShare(project string, how urgency) error {
	use := m.config.Disk.Use(project)
	room := use.Room()
	switch {
	case how == storedData:
		room = m.config.Disk.RoomToStore(project)
	case m.stopping.Load(): // What is not saved now is lost.
		room = use.Free
	case how == forcedPause:
		room += use.Floor() / 2
	}
	own, all := m.arriving.reserved(project)
	if own > room || all > use.Free {
		return m.config.Disk.Refusal(project, "the snapshot")
	}
	return nil
}

// keepAside is keep for a snapshot that is soon discarded, and counts against no quota.
func (m *Manager) keepAside(name string, saved Snapshot, filesOnly bool) error {
	return m.config.Snapshots.Put(name, saved, filesOnly, func(bytes int64) error {
		if _, reserved := m.arriving.reserved(""); m.config.Host.DiskLeft() < reserved+bytes {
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
	if err = cmp.Or(err, m.checkQuota(used)); err != nil {
		m.discard(name)
		return err
	}
	if err = write(ctx); errdefs.Is(err, errdefs.Conflict) || errdefs.Is(err, errdefs.NoSpace) {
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
	return m.config.Snapshots.Bytes(append(names, with)...), err
}

func (m *Manager) checkQuota(used int64) error {
	if most := int64(m.config.Limits.ProjectStorageMiB); most > 0 && used > most<<20 {
		return errdefs.New(errdefs.NoSpace, "the project's snapshots and paused sandboxes may take %d MiB together; delete some", most)
	}
	return nil
}

func explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the snapshot")
	}
	return err
}

func (m *Manager) discard(snapshot string) {
	if snapshot == "" {
		return
	}
	if err := m.config.Snapshots.Delete(snapshot); err != nil {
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
