package checkpoint

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// Steps and fork points are snapshots that no caller waits for. They are usable
// at once, reach the disk a little later, and are collected when no record names them.

// putDelay leaves the CPUs to a fork, and spares the disk a fork point whose children are soon deleted.
const putDelay = 2 * time.Second

// Pending is a snapshot on its way to the disk.
type Pending struct {
	saved sandbox.Snapshot
	hurry tasks.Signal
	// err is why it could not be stored. It is set before done is closed.
	err  error
	done chan struct{}
}

// Await skips the delay, and returns once the snapshot is on the disk or never will be. Its receiver may be nil.
func (p *Pending) Await() error {
	if p == nil {
		return nil
	}
	p.hurry.Send()
	<-p.done
	return p.err
}

// PutLater takes over a snapshot that a record names, or is about to. It calls onStored once the snapshot is on the disk.
func (s *Store) PutLater(project, name string, saved sandbox.Snapshot, onStored func()) *Pending {
	p := &Pending{saved: saved, hurry: tasks.NewSignal(), done: make(chan struct{})}
	s.pending.add(name, p)
	s.Tasks.Go(func() {
		defer close(p.done)
		if s.isStillWanted(project, name, p) {
			p.err = s.putPending(project, name, saved, onStored)
		}
		s.pending.remove(name)
		_ = saved.Close() // It was only read.
		if sandbox.IsForkPoint(name) {
			s.RequestCollection() // Its last sandbox may have ended meanwhile.
		}
	})
	return p
}

// PutCopyLater is PutLater for a snapshot that stays the caller's. It returns nil if it cannot make the copy.
func (s *Store) PutCopyLater(target Target, saved sandbox.Snapshot, onStored func()) *Pending {
	clone, err := saved.Clone(target.Content == sandbox.FilesOnly)
	if err != nil {
		s.logUnstored(target.Project, err)
		return nil
	}
	return s.PutLater(target.Project, target.Name, clone, onStored)
}

func (s *Store) putPending(project, name string, saved sandbox.Snapshot, onStored func()) error {
	if err := s.PutUnrecorded(Target{Project: project, Name: name}, saved); err != nil {
		s.logUnstored(project, err)
		return err
	}
	onStored()
	return nil
}

func (s *Store) logUnstored(project string, err error) {
	s.Log.Warn("a step or a fork point could not be stored", "project", project, "error", err)
}

// isStillWanted waits out the delay, unless somebody waits for the snapshot.
func (s *Store) isStillWanted(project, name string, p *Pending) bool {
	select {
	case <-p.hurry:
		return true
	case <-time.After(putDelay):
	case <-s.Tasks.Context().Done():
	}
	names, err := s.Records.SnapshotsInUse(context.Background(), project)
	return err != nil || slices.Contains(names, name)
}

// Pending returns nil unless the snapshot is on its way to the disk.
func (s *Store) Pending(name string) *Pending {
	return s.pending.get(name)
}

// Await returns once a snapshot is on the disk, or never will be.
func (s *Store) Await(name string) {
	_ = s.Pending(name).Await() // A failure has been logged.
}

type pendingSnapshots struct {
	mu     sync.Mutex
	byName map[string]*Pending
}

func (all *pendingSnapshots) add(name string, p *Pending) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byName[name] = p
}

func (all *pendingSnapshots) remove(name string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, name)
}

func (all *pendingSnapshots) get(name string) *Pending {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name]
}

func (all *pendingSnapshots) names() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Keys(all.byName))
}

// clone holds the mutex, so that the snapshot is not closed meanwhile.
func (all *pendingSnapshots) clone(name string, content sandbox.Content) (_ sandbox.Snapshot, found bool, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := all.byName[name]
	if p == nil {
		return nil, false, nil
	}
	saved, err := p.saved.Clone(content == sandbox.FilesOnly)
	return saved, true, err
}
