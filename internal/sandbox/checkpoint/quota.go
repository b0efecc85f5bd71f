package checkpoint

import (
	"context"
	"maps"
	"slices"
	"sync"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// admit decides whether a snapshot may take some more bytes of the disk.
func (s *Store) admit(target Target, bytes int64) error {
	s.arriving.reserve(target.Project, target.Name, bytes)
	onlyFreesRoom := target.Replaces != "" && bytes == 0
	// Such a pause adds just a list of files, and without it the sandbox would be lost.
	isLastResort := target.Priority == ForcedPause && bytes < 1<<20
	if !onlyFreesRoom && !isLastResort {
		if err := s.checkShare(target); err != nil {
			return err
		}
	}
	return s.checkQuotaWith(target, bytes)
}

// checkShare holds all of a project's arriving snapshots together to its share of the disk.
func (s *Store) checkShare(target Target) error {
	use := s.Disk.Use(target.Project)
	room := use.Room()
	switch {
	case target.Priority == Ordinary:
		room = s.Disk.RoomToStore(target.Project)
	case s.Tasks.IsHostStopping(): // What is not saved now is lost.
		room = use.Free
	case target.Priority == ForcedPause:
		room += use.Floor() / 2
	}
	own, all := s.arriving.reserved(target.Project)
	if own > room || all > use.Free {
		return s.Disk.Refusal(target.Project, "the snapshot")
	}
	return nil
}

func (s *Store) checkQuotaWith(target Target, more int64) error {
	used, err := s.quotaUsed(target)
	if err != nil {
		return err
	}
	return s.checkQuota(used + more)
}

// quotaUsed measures a project's snapshots as they will be with the target. Without a quota it is zero.
func (s *Store) quotaUsed(target Target) (int64, error) {
	if s.Limits.ProjectStorageMiB == 0 {
		return 0, nil
	}
	names, err := s.Records.SnapshotsInUse(context.Background(), target.Project)
	if err != nil {
		return 0, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == target.Replaces })
	return s.Snapshots.Bytes(append(names, target.Name)...), nil
}

func (s *Store) checkQuota(used int64) error {
	most := int64(s.Limits.ProjectStorageMiB)
	if most > 0 && used > most<<20 {
		return errdefs.New(errdefs.NoSpace, "the project's snapshots and paused sandboxes may take %d MiB together; delete some", most)
	}
	return nil
}

// DiskInUse returns the files of a project's snapshots on this host, together with those of some more.
func (s *Store) DiskInUse(project string, more []string) (sandbox.Usage, error) {
	// A snapshot is arriving before it is recorded, so in this order none is missed.
	arriving := s.arriving.names(project)
	recorded, err := s.Records.SnapshotsInUse(context.Background(), project)
	if err != nil {
		return nil, err
	}
	files := make(sandbox.Usage)
	for _, name := range slices.Concat(more, arriving, recorded) {
		maps.Copy(files, s.Snapshots.Files(name))
	}
	return files, nil
}

// arrivals are the snapshots that are being written, and that no record names yet.
type arrivals struct {
	mu     sync.Mutex
	byName map[string]arrival
}

type arrival struct {
	project string
	// reserved is what it has yet to take of the disk.
	reserved int64
}

// reserve adds a snapshot, or changes what it needs.
func (a *arrivals) reserve(project, name string, bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byName[name] = arrival{project: project, reserved: bytes}
}

func (a *arrivals) remove(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byName, name)
}

// reserved adds up what one project has reserved, and what all have.
func (a *arrivals) reserved(project string) (own, all int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, each := range a.byName {
		all += each.reserved
		if each.project == project {
			own += each.reserved
		}
	}
	return own, all
}

func (a *arrivals) names(project string) (names []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, each := range a.byName {
		if each.project == project {
			names = append(names, name)
		}
	}
	return names
}
