package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/sys/errdefs"
)

// Group is a set of sandboxes that are all deleted when its lease runs out.
type Group struct {
	ID, Project string
	Lease       time.Duration
	CreatedAt   time.Time
	// Ending is stored before the first member is deleted.
	Ending bool
	// Deadline is not stored. No client can renew while the server is down, so a start renews every lease.
	Deadline time.Time
}

// Limits on groups.
const (
	DefaultLease = time.Minute
	MaxGroups    = 10000
)

type lease struct {
	Group
	expiry *time.Timer
}

// CreateGroup returns an empty group.
func (m *Manager) CreateGroup(ctx context.Context, project string, length time.Duration) (Group, error) {
	group := Group{ID: m.newName("sg"), Project: project, Lease: cmp.Or(length, DefaultLease), CreatedAt: now()}
	if err := within("lease_ms", int(group.Lease.Milliseconds()), 1, int(MaxTTL.Milliseconds())); err != nil {
		return Group{}, err
	}
	if len(m.Groups(project)) >= MaxGroups {
		return Group{}, errdefs.New(errdefs.LimitReached, "a project has at most %d groups", MaxGroups)
	}
	if err := m.config.Store.PutGroup(context.WithoutCancel(ctx), group); err != nil {
		return Group{}, err
	}
	return m.hold(group), nil
}

func (m *Manager) hold(group Group) Group {
	m.mu.Lock()
	defer m.mu.Unlock()
	group.Deadline = now().Add(group.Lease)
	m.groups[group.ID] = &lease{group, time.AfterFunc(group.Lease, func() {
		if err := m.endGroup(group.Project, group.ID, true); err != nil && !errdefs.Is(err, errdefs.NotFound) && m.ctx.Err() == nil {
			m.config.Log.Error("a group could not be deleted, and is left for later", "group", group.ID, "error", err)
		}
	})}
	return group
}

func (m *Manager) leaseLocked(project, id string) (*lease, error) {
	if l := m.groups[id]; l != nil && l.Project == project {
		return l, nil
	}
	return nil, noGroup(id)
}

func noGroup(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no group %.40q; its lease may have run out", id)
}

// Group returns one whose lease has not run out.
func (m *Manager) Group(project, id string) (Group, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return Group{}, err
	}
	return l.Group, nil
}

// Groups returns a project's, oldest first.
func (m *Manager) Groups(project string) (groups []Group) {
	m.mu.Lock()
	for _, l := range m.groups {
		if l.Project == project {
			groups = append(groups, l.Group)
		}
	}
	m.mu.Unlock()
	slices.SortFunc(groups, func(a, b Group) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return groups
}

// RenewGroup starts a group's lease anew.
func (m *Manager) RenewGroup(project, id string) (Group, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return Group{}, err
	}
	l.Deadline = now().Add(l.Lease)
	l.expiry.Reset(l.Lease)
	return l.Group, nil
}

// DeleteGroup deletes a group with its sandboxes, paused and persistent ones too.
func (m *Manager) DeleteGroup(project, id string) error { return m.endGroup(project, id, false) }

func (m *Manager) endGroup(project, id string, ifExpired bool) error {
	done, err := m.begin()
	if err != nil {
		return err
	}
	defer done()
	m.mu.Lock()
	l, err := m.leaseLocked(project, id)
	if err == nil && ifExpired && m.isShaken() {
		l.Deadline = now().Add(l.Lease)
	}
	if err == nil && ifExpired && time.Until(l.Deadline) > 0 { // It was renewed just now, or the clock was set.
		l.expiry.Reset(time.Until(l.Deadline))
		l = nil
	} else if err == nil {
		delete(m.groups, id)
		l.expiry.Stop()
	}
	m.mu.Unlock()
	if l == nil {
		return err
	}
	l.Ending = true
	// On a full disk, the deletions may be what helps.
	if err := m.config.Store.PutGroup(context.Background(), l.Group); errdefs.Is(err, errdefs.Unavailable) {
		l.Ending = false
		m.hold(l.Group)
		return err
	}
	return m.emptyGroup(l.Group)
}

func (m *Manager) emptyGroup(group Group) error {
	members, err := m.config.Store.Sandboxes(m.ctx, Query{Project: group.Project, Group: group.ID})
	for _, member := range members {
		if member.State == Ended {
			continue
		}
		if failure := m.Delete(m.ctx, group.Project, member.ID); !errdefs.Is(failure, errdefs.NotFound) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	return m.config.Store.DeleteGroup(context.Background(), group.ID)
}

// checkGroup is called before new sandboxes are started, and again with them once they are recorded.
func (m *Manager) checkGroup(ctx context.Context, project, id string, joined ...Record) error {
	if id == "" {
		return nil
	}
	_, err := m.Group(project, id)
	if m.config.Fleet != nil { // Another node may hold it.
		var stored []Group
		if stored, err = m.config.Store.Groups(ctx, id); err == nil && (len(stored) == 0 || stored[0].Project != project || stored[0].Ending) {
			err = noGroup(id)
		}
	}
	for i := 0; err != nil && i < len(joined); i++ {
		_ = m.Delete(context.WithoutCancel(ctx), project, joined[i].ID) // The group's end may have found it.
	}
	return err
}

// HoldGroups starts each stored group's lease anew. In a fleet, one node holds them all.
func (m *Manager) HoldGroups(ctx context.Context) error {
	groups, err := m.config.Store.Groups(ctx, "")
	for _, group := range groups {
		if !group.Ending {
			m.hold(group)
		}
	}
	m.tasks.Go(func() {
		if err := m.FinishGroups(m.ctx); err != nil && m.ctx.Err() == nil {
			m.config.Log.Error("a group could not be deleted, and is left for later", "error", err)
		}
	})
	return err
}

// FinishGroups goes on with the deletions that have been cut short.
func (m *Manager) FinishGroups(ctx context.Context) error {
	groups, err := m.config.Store.Groups(ctx, "")
	for _, group := range groups {
		if group.Ending {
			err = errors.Join(err, m.emptyGroup(group))
		}
	}
	return err
}

// DropGroups leaves them to the next holder.
func (m *Manager) DropGroups() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.groups {
		l.expiry.Stop()
	}
	clear(m.groups)
}
