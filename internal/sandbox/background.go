package sandbox

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
)

// Steps and fork points are snapshots that no caller waits for. They are usable
// at once, reach the disk a little later, and are collected when no record names them.
const (
	stepPrefix      = "ss"
	forkPointPrefix = "sf"
	// keepDelay leaves the CPUs to a fork, and spares the disk one whose children are soon deleted.
	keepDelay = 2 * time.Second
)

type pendingSnapshots struct {
	mu     sync.Mutex
	byName map[string]*pendingSnapshot
}

type pendingSnapshot struct {
	saved         Snapshot
	hurry         func()
	hurried, done chan struct{}
	// err is why it could not be stored, once done is closed.
	err error
}

// await returns once the snapshot is on the disk, or never will be. Its receiver may be nil.
func (p *pendingSnapshot) await() error {
	if p == nil {
		return nil
	}
	p.hurry()
	<-p.done
	return p.err
}

func (all *pendingSnapshots) get(name string) *pendingSnapshot {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name]
}

// keepLater takes over a snapshot that a record names, or is about to.
func (m *Manager) keepLater(project, name string, saved Snapshot, onceKept func()) *pendingSnapshot {
	p := &pendingSnapshot{saved: saved, hurried: make(chan struct{}), done: make(chan struct{})}
	p.hurry = sync.OnceFunc(func() { close(p.hurried) })
	m.pending.mu.Lock()
	m.pending.byName[name] = p
	m.pending.mu.Unlock()
	m.tasks.Go(func() {
		defer close(p.done)
		if m.stillWanted(project, name, p) {
			p.err = m.keep(project, name, "", saved, false, storedData, func(context.Context) error { return nil })
			if p.err != nil {
				m.config.Log.Warn("a step or a fork point could not be stored", "project", project, "error", p.err)
			} else {
				onceKept()
			}
		}
		m.pending.mu.Lock()
		delete(m.pending.byName, name)
		m.pending.mu.Unlock()
		_ = saved.Close() // It was only read.
		if strings.HasPrefix(name, forkPointPrefix) {
			m.requestCollection() // Its last sandbox may have ended meanwhile.
		}
	})
	return p
}

// keepCopyLater returns nil if there is no copy to keep.
func (m *Manager) keepCopyLater(project, name string, saved Snapshot, filesOnly bool, onceKept func()) *pendingSnapshot {
	clone, err := saved.Clone(filesOnly)
	if err != nil {
		m.config.Log.Warn("a step or a fork point could not be stored", "project", project, "error", err)
		return nil
	}
	return m.keepLater(project, name, clone, onceKept)
}

// pin keeps a running parent's last fork point after its children have gone, so
// that the next can share its files. A layer that has lost its last name would have to be copied.
func (m *Manager) pin(parent Record, point ForkPoint) {
	if in := m.instanceOf(parent.Project, parent.ID); in != nil {
		in.forkPoint.Store(&point.Snapshot)
	}
}

func (m *Manager) stillWanted(project, name string, p *pendingSnapshot) bool {
	select {
	case <-p.hurried:
		return true
	case <-time.After(keepDelay):
	case <-m.ctx.Done():
	}
	names, err := m.config.Store.SnapshotsInUse(context.Background(), project)
	return err != nil || slices.Contains(names, name)
}

// awaitKept returns once a snapshot is on the disk, or never will be.
func (m *Manager) awaitKept(name string) {
	_ = m.pending.get(name).await() // A failure has been logged.
}

// load returns a snapshot, whether or not it has reached the disk.
func (m *Manager) load(name string, filesOnly bool) (Snapshot, error) {
	m.pending.mu.Lock()
	if p := m.pending.byName[name]; p != nil {
		defer m.pending.mu.Unlock()
		return p.saved.Clone(filesOnly)
	}
	m.pending.mu.Unlock()
	return m.config.Snapshots.Load(name, filesOnly)
}

func (m *Manager) requestCollection() {
	select {
	case m.collectNow <- struct{}{}:
	default:
	}
}

func (m *Manager) collectOnRequest() {
	for {
		select {
		case <-m.collectNow:
		case <-m.ctx.Done():
			return
		}
		select {
		case <-time.After(time.Second): // One pass then serves many requests.
			m.collect()
		case <-m.ctx.Done():
		}
	}
}

// collect lists the disk before the records, since a record comes before its snapshot.
func (m *Manager) collect() {
	ctx := context.Background()
	kept, keptErr := m.config.Snapshots.List()
	kept = slices.DeleteFunc(kept, func(name string) bool {
		return !strings.HasPrefix(name, stepPrefix) && !strings.HasPrefix(name, forkPointPrefix) || m.pending.get(name) != nil
	})
	needed, neededErr := m.config.Store.SnapshotsInUse(ctx, "")
	if err := errors.Join(keptErr, neededErr); err != nil {
		m.config.Log.Error("old steps and fork points could not be removed", "error", err)
		return
	}
	for _, in := range m.instances() {
		if pinned := in.forkPoint.Load(); pinned != nil && m.ctx.Err() == nil {
			needed = append(needed, *pinned)
		}
	}
	unneeded := without(kept, needed)
	// Those that are on their way must link the layers first; see pin.
	for i := 0; len(unneeded) > 0 && i < len(needed); i++ {
		if strings.HasPrefix(needed[i], forkPointPrefix) {
			m.awaitKept(needed[i])
		}
	}
	for _, name := range unneeded {
		m.discard(name)
	}
}
