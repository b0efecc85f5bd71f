package group

import (
	"context"
	"errors"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Delete deletes a group with its sandboxes, paused and persistent ones too.
func (m *Manager) Delete(project, id string) error {
	done, err := m.Tasks.Begin()
	if err != nil {
		return err
	}
	defer done()
	ending, err := m.take(project, id)
	if err != nil {
		return err
	}
	return m.end(ending)
}

// take ends a group's lease.
func (m *Manager) take(project, id string) (sandbox.Group, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return sandbox.Group{}, err
	}
	l.expiry.Stop()
	delete(m.leases, id)
	return l.group, nil
}

// expire is called by a lease's timer.
func (m *Manager) expire(project, id string) {
	done, err := m.Tasks.Begin()
	if err != nil {
		return
	}
	defer done()
	ending, hasExpired := m.takeIfExpired(project, id)
	if !hasExpired {
		return
	}
	err = m.end(ending)
	if err != nil && !m.Tasks.IsStopped() {
		m.Log.Error("a group could not be deleted, and is left for later", "group", id, "error", err)
	}
}

func (m *Manager) takeIfExpired(project, id string) (_ sandbox.Group, hasExpired bool) {
	leaseInDoubt := m.Ownership.LeaseInDoubt()
	m.mu.Lock()
	defer m.mu.Unlock()
	l, err := m.leaseLocked(project, id)
	if err != nil {
		return sandbox.Group{}, false
	}
	if leaseInDoubt { // No caller could have renewed it.
		l.renew()
		return sandbox.Group{}, false
	}
	if left := time.Until(l.group.Deadline); left > 0 { // It was renewed just now, or the clock was set.
		l.expiry.Reset(left)
		return sandbox.Group{}, false
	}
	delete(m.leases, id)
	return l.group, true
}

// end first marks a group, so that no sandbox joins it and the next server finishes the work.
func (m *Manager) end(ending sandbox.Group) error {
	marked := ending
	marked.Ending = true
	markErr := m.Records.PutGroup(context.Background(), marked)
	if errdefs.Is(markErr, errdefs.Unavailable) {
		m.hold(ending)
		return markErr
	}
	// After another error it goes on, since on a full disk the deletions may be what helps.
	if err := m.deleteMarked(ending); err != nil {
		return err
	}
	if markErr != nil { // Without the mark, sandboxes could join until the record was gone.
		return m.deleteMembers(ending)
	}
	return nil
}

// FinishDeletions goes on with those that have been cut short.
func (m *Manager) FinishDeletions(ctx context.Context) error {
	stored, err := m.Records.Groups(ctx, "")
	if err != nil {
		return err
	}
	var failures []error
	for _, each := range stored {
		if each.Ending {
			failures = append(failures, m.deleteMarked(each))
		}
	}
	return errors.Join(failures...)
}

func (m *Manager) deleteMarked(ending sandbox.Group) error {
	if err := m.deleteMembers(ending); err != nil {
		return err
	}
	return m.Records.DeleteGroup(context.Background(), ending.ID)
}

func (m *Manager) deleteMembers(of sandbox.Group) error {
	ctx := m.Tasks.Context()
	members, err := m.Records.Sandboxes(ctx, sandbox.Query{Project: of.Project, Group: of.ID})
	if err != nil {
		return err
	}
	var failures []error
	for _, member := range members {
		if member.State == sandbox.Ended {
			continue
		}
		err := m.Lifecycle.Delete(ctx, of.Project, member.ID)
		if !errdefs.Is(err, errdefs.NotFound) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
