package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// diskHeldBy is a share.Measure of a project's running sandboxes, its booted templates and its snapshots of all kinds on this host.
func (m *Manager) diskHeldBy(project string) (total int64, _ error) {
	// Data goes from running to arriving to recorded, so in this order none is missed.
	files := m.machines.started.diskInUse(project)
	var names []string
	for _, in := range m.instances() {
		if in.project != project {
			continue
		}
		maps.Copy(files, in.machine.DiskInUse())
		if pinned := in.forkPoint.Load(); pinned != nil {
			names = append(names, *pinned)
		}
	}
	names = append(names, m.arriving.names(project)...)
	recorded, err := m.config.Store.SnapshotsInUse(context.Background(), project)
	if err != nil {
		return 0, err
	}
	for _, name := range append(names, recorded...) {
		maps.Copy(files, m.config.Snapshots.Files(name))
	}
	for _, bytes := range files {
		total += bytes
	}
	return total, nil
}

// startedTemplates are the snapshots that hold what start commands have written. No record names them.
type startedTemplates struct {
	mu        sync.Mutex
	byProject map[string][]Snapshot
}

// add leaves the snapshot to its owner. It is forgotten once that has closed it.
func (s *startedTemplates) add(project string, saved Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byProject == nil {
		s.byProject = make(map[string][]Snapshot)
	}
	s.byProject[project] = append(s.byProject[project], saved)
}

func (s *startedTemplates) diskInUse(project string) Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(Usage)
	if s.byProject[project] == nil {
		return all
	}
	s.byProject[project] = slices.DeleteFunc(s.byProject[project], func(saved Snapshot) bool {
		files := saved.DiskInUse()
		maps.Copy(all, files)
		return len(files) == 0
	})
	return all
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
	if a.byName == nil {
		a.byName = make(map[string]arrival)
	}
	a.byName[name] = arrival{project, bytes}
}

func (a *arrivals) remove(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.byName, name)
}

// reserved adds up a project's, and those of all.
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
