// Package group owns the leases of groups, and deletes a group's sandboxes when its lease runs out.
// In a fleet, only the leader holds leases.
package group

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// Config is what a Manager is made from.
type Config struct {
	Lifecycle *lifecycle.Manager
	Records   sandbox.Store
	Ownership sandbox.Ownership
	IDs       sandbox.IDs
	Tasks     *tasks.Group
	Log       *slog.Logger
}

// Manager holds the leases.
type Manager struct {
	Config

	mu     sync.Mutex
	leases map[string]*lease
}

type lease struct {
	group  sandbox.Group
	expiry *time.Timer
}

func (l *lease) renew() {
	l.group.Deadline = sandbox.Now().Add(l.group.Lease)
	l.expiry.Reset(l.group.Lease)
}

// New returns a manager that holds none of the stored groups before HoldAll.
func New(config Config) *Manager {
	return &Manager{Config: config, leases: make(map[string]*lease)}
}

// Create returns an empty group. A zero length takes the default.
func (m *Manager) Create(ctx context.Context, project string, length time.Duration) (sandbox.Group, error) {
	length = cmp.Or(length, sandbox.DefaultLease)
	if err := sandbox.CheckRange("lease_ms", int(length.Milliseconds()), 1, int(sandbox.MaxTTL.Milliseconds())); err != nil {
		return sandbox.Group{}, err
	}
	if len(m.List(project)) >= sandbox.MaxGroups {
		return sandbox.Group{}, errdefs.New(errdefs.LimitReached, "a project has at most %d groups", sandbox.MaxGroups)
	}
	created := sandbox.Group{ID: m.IDs.NewGroup(), Project: project, Lease: length, CreatedAt: sandbox.Now()}
	if err := m.Records.PutGroup(context.WithoutCancel(ctx), created); err != nil {
		return sandbox.Group{}, err
	}
	return m.hold(created), nil
}

// hold starts a group's lease.
func (m *Manager) hold(held sandbox.Group) sandbox.Group {
	m.mu.Lock()
	defer m.mu.Unlock()
	project, id := held.Project, held.ID
	held.Deadline = sandbox.Now().Add(held.Lease)
	m.leases[id] = &lease{group: held, expiry: time.AfterFunc(held.Lease, func() { m.expire(project, id) })}
	return held
}

func (m *Manager) leaseLocked(project, id string) (*lease, error) {
	l := m.leases[id]
	if l == nil || l.group.Project != project {
		return nil, sandbox.NoGroup(id)
	}
	return l, nil
}

// Get returns a group whose lease has not run out.
func (m *Manager) Get(project, id string) (sandbox.Group, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return sandbox.Group{}, err
	}
	return l.group, nil
}

// List returns a project's groups, oldest first.
func (m *Manager) List(project string) (groups []sandbox.Group) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.leases {
		if l.group.Project == project {
			groups = append(groups, l.group)
		}
	}
	slices.SortFunc(groups, func(a, b sandbox.Group) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return groups
}

// Renew starts a group's lease anew.
func (m *Manager) Renew(project, id string) (sandbox.Group, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return sandbox.Group{}, err
	}
	l.renew()
	return l.group, nil
}

// HoldAll starts each stored group's lease anew, and goes on with the deletions that have been cut short.
func (m *Manager) HoldAll(ctx context.Context) error {
	stored, err := m.Records.Groups(ctx, "")
	if err != nil {
		return err
	}
	for _, each := range stored {
		if !each.Ending {
			m.hold(each)
		}
	}
	m.Tasks.Go(func() {
		err := m.FinishDeletions(m.Tasks.Context())
		if err != nil && !m.Tasks.IsStopped() {
			m.Log.Error("a group could not be deleted, and is left for later", "error", err)
		}
	})
	return nil
}

// DropAll leaves the leases to the next holder.
func (m *Manager) DropAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.leases {
		l.expiry.Stop()
	}
	clear(m.leases)
}
