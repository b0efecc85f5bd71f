// Package checkpoint keeps saved machines on the disk: pauses, background saves, steps, fork points and
// named snapshots. It holds them to their project's share and quota, and removes those that no record names.
package checkpoint

import (
	"io"
	"log/slog"
	"sync"
	"syscall"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Config is what a Store is made from.
type Config struct {
	Snapshots sandbox.SnapshotStore
	Records   sandbox.SnapshotRecords
	// Pinned returns the fork points that are kept although no record names them.
	Pinned func() []string
	Host   sandbox.Host
	Disk   *fairshare.Disk
	Limits sandbox.Limits
	Tasks  *tasks.Group
	Log    *slog.Logger
}

// Store is the one way by which snapshots get to the disk, and leave it.
type Store struct {
	Config
	arriving arrivals
	pending  pendingSnapshots
	// quotaLocks has a lock for each project, which makes the check of its quota and the write of a record one step.
	quotaLocks       flight.Locks
	inspections      *fairSlots
	collectionWanted tasks.Signal
	deleting         sync.WaitGroup
}

// New returns a store that collects nothing before Start.
func New(config Config) *Store {
	return &Store{
		Config:           config,
		arriving:         arrivals{byName: make(map[string]arrival)},
		pending:          pendingSnapshots{byName: make(map[string]*Pending)},
		inspections:      newFairSlots(2 * config.Limits.CPUs),
		collectionWanted: tasks.NewSignal(),
	}
}

// Priority says how much of its project's share of the disk a snapshot may take.
type Priority int

const (
	// Ordinary leaves the project's running sandboxes some room.
	Ordinary Priority = iota
	// LastSave is for a pause or a background save, which may take all the room.
	LastSave
	// ForcedPause is for a pause that a shortage has caused. It may also take half of what is kept for other projects.
	ForcedPause
)

// Target says under which name a snapshot is stored.
type Target struct {
	Project, Name string
	// Replaces is a snapshot that the new record will no longer name.
	Replaces string
	Content  sandbox.Content
	Priority Priority
}

// Put stores a snapshot if there is room, and then calls writeRecord. If that surely has had no effect, the snapshot is removed again.
func (s *Store) Put(target Target, saved sandbox.Snapshot, writeRecord func() error) error {
	defer s.arriving.remove(target.Name)
	err := s.Snapshots.Put(target.Name, saved, target.Content == sandbox.FilesOnly, func(bytes int64) error {
		return s.admit(target, bytes)
	})
	if err != nil {
		return sandbox.ExplainFullDisk(err)
	}
	s.arriving.reserve(target.Project, target.Name, 0)
	return s.commit(target, writeRecord)
}

// PutUnrecorded is Put for a snapshot whose record is written before, or afterwards.
func (s *Store) PutUnrecorded(target Target, saved sandbox.Snapshot) error {
	return s.Put(target, saved, func() error { return nil })
}

// PutTemporary stores a snapshot that is soon deleted, and counts against no quota.
func (s *Store) PutTemporary(name string, saved sandbox.Snapshot, content sandbox.Content) error {
	err := s.Snapshots.Put(name, saved, content == sandbox.FilesOnly, func(bytes int64) error {
		_, reserved := s.arriving.reserved("")
		if s.Host.DiskLeft() < reserved+bytes {
			return syscall.ENOSPC
		}
		return nil
	})
	return sandbox.ExplainFullDisk(err)
}

// Import is Put for an export. check may refuse what the export says of itself.
func (s *Store) Import(target Target, data io.Reader, check func(sandbox.Imported) error, writeRecord func() error) error {
	used, err := s.quotaUsed(target)
	if err != nil {
		return err
	}
	s.arriving.reserve(target.Project, target.Name, 0)
	defer s.arriving.remove(target.Name)
	imported, err := s.Snapshots.Import(target.Project, target.Name, data, target.Content == sandbox.WithMemory, func(total int64) error {
		if err := s.checkShare(target); err != nil {
			return err
		}
		return s.checkQuota(used + total)
	})
	if err != nil {
		return sandbox.ExplainFullDisk(err)
	}
	if err := check(imported); err != nil {
		s.Delete(target.Name)
		return err
	}
	return s.commit(target, writeRecord)
}

// commit writes the record that names a newly stored snapshot, if the quota has room for that.
func (s *Store) commit(target Target, writeRecord func() error) error {
	if s.Limits.ProjectStorageMiB > 0 {
		unlock := s.quotaLocks.Lock(target.Project)
		defer unlock()
	}
	if err := s.checkQuotaWith(target, 0); err != nil {
		s.Delete(target.Name)
		return err
	}
	err := writeRecord()
	s.DeleteIfRefused(target.Name, err)
	return err
}

// DeleteIfRefused deletes a snapshot if the error of its record's write says that nothing was written.
// After any other error the write may yet survive, so the snapshot is left for the next start to judge.
func (s *Store) DeleteIfRefused(name string, writeErr error) {
	if errdefs.Is(writeErr, errdefs.Conflict) || errdefs.Is(writeErr, errdefs.NoSpace) {
		s.Delete(name)
	}
}

// Load returns a snapshot, whether or not it has reached the disk.
func (s *Store) Load(name string, content sandbox.Content) (sandbox.Snapshot, error) {
	saved, isPending, err := s.pending.clone(name, content)
	if isPending {
		return saved, err
	}
	return s.Snapshots.Load(name, content == sandbox.FilesOnly)
}

// LoadMost is Load with the memory, or without it if that cannot run here.
func (s *Store) LoadMost(name string) (sandbox.Snapshot, error) {
	saved, err := s.Load(name, sandbox.WithMemory)
	if errdefs.Is(err, errdefs.BadSnapshot) {
		return s.Load(name, sandbox.FilesOnly)
	}
	return saved, err
}

// Has reports whether a snapshot is on this host's disk, or on its way there.
func (s *Store) Has(name string) bool {
	return s.Pending(name) != nil || s.Snapshots.Bytes(name) > 0
}

// Delete removes a snapshot. It does nothing for the empty name.
func (s *Store) Delete(name string) {
	if name == "" {
		return
	}
	if err := s.Snapshots.Delete(name); err != nil {
		s.Log.Error("a snapshot could not be removed, and is left for the next start", "snapshot", name, "error", err)
	}
}

// DeleteLater is Delete without the wait.
func (s *Store) DeleteLater(name string) {
	if name != "" {
		s.deleting.Go(func() { s.Delete(name) })
	}
}

// Close collects a last time. The tasks must have ended.
func (s *Store) Close() {
	s.collect()
	s.deleting.Wait()
}
