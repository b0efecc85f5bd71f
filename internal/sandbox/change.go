package sandbox

import (
	"context"
	"errors"
	"fmt"

	"ramet/internal/sys/errdefs"
)

// instanceOf returns a sandbox's instance, or nil if it is not running.
func (m *Manager) instanceOf(project, id string) *instance {
	m.mu.Lock()
	defer m.mu.Unlock()
	if in := m.live[id]; in != nil && in.record.Project == project {
		return in
	}
	return nil
}

// resolve turns a name into an id.
func (m *Manager) resolve(ctx context.Context, project, idOrName string) (string, error) {
	if looksLikeID(idOrName) {
		return idOrName, nil
	}
	record, err := m.Get(ctx, project, idOrName)
	return record.ID, err
}

// changeKey begins the name of a sandbox's lock. No caller's key has a line break.
const changeKey = "\nsandbox "

// lockKey makes requests with the same key take turns.
func (m *Manager) lockKey(ctx context.Context, project, key string) (unlock func(), err error) {
	return m.locks.Await(ctx, project+" "+key)
}

// lockSandbox is also held from a new record's insertion until its instance is there, or a change would take it for lost.
func (m *Manager) lockSandbox(r Record) (unlock func()) {
	return m.locks.Lock(r.Project + " " + changeKey + r.ID)
}

// change runs one of two functions, while nothing else changes the sandbox.
func (m *Manager) change(ctx context.Context, project, id string, ifRunning func(*instance) error, ifPaused func(Record) error) error {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return err
	}
	defer done()
	if id, err = m.resolve(ctx, project, id); err != nil {
		return err
	}
	for {
		err := m.changeOnce(ctx, project, id, ifRunning, ifPaused)
		if !errors.Is(err, errVolumesMoving) {
			return err
		}
		// Their move may need the sandbox's lock, so this waits without it.
		leave, err := m.visits.enter(ctx, VolumesKey(project))
		if err != nil {
			return err
		}
		leave()
	}
}

func (m *Manager) changeOnce(ctx context.Context, project, id string, ifRunning func(*instance) error, ifPaused func(Record) error) error {
	unlock, err := m.lockKey(ctx, project, changeKey+id)
	if err != nil {
		return err
	}
	defer unlock()
	if in := m.instanceOf(project, id); in != nil {
		in.turn.Lock()
		defer in.turn.Unlock()
		if in.record.State == Running {
			return ifRunning(in)
		}
	}
	record, err := m.Get(ctx, project, id)
	if err == nil {
		record, err = m.own(ctx, record)
	}
	if err != nil {
		return err
	}
	if record.State == Running { // Its end could not be recorded.
		record.end(Lost, "its machine is gone")
	}
	if record.State == Paused {
		return ifPaused(record)
	}
	return record.endedError()
}

// Delete ends a sandbox, or dismisses one that has ended. Its code has stopped when this returns.
func (m *Manager) Delete(ctx context.Context, project, id string) error {
	err := m.change(ctx, project, id, func(in *instance) error {
		return m.endLocked(in, Deleted, "it was deleted")
	}, func(paused Record) error { return m.endPaused(paused, Deleted, "it was deleted") })
	if owner, is := ownerIn(err); is {
		_, _, err = m.ask(ctx, owner, Errand{Project: project, ID: id, Delete: true})
	}
	if !errdefs.Is(err, errdefs.SandboxEnded) {
		return err
	}
	record, err := m.Get(ctx, project, id)
	if err != nil {
		return err
	}
	record.end(Deleted, fmt.Sprintf("it was deleted after it had ended (%s): %s", record.EndReason, record.EndDetail))
	return m.config.Store.UpdateSandbox(ctx, &record)
}

// DeletePaused is Delete for a sandbox that is paused. One that runs is a fault.NotFound error.
func (m *Manager) DeletePaused(ctx context.Context, project, id string) error {
	return m.change(ctx, project, id, errNotPaused, func(paused Record) error { return m.endPaused(paused, Deleted, "it was deleted") })
}

func errNotPaused(in *instance) error {
	return errdefs.New(errdefs.NotFound, "there is no paused sandbox %s: it is running", in.record.ID)
}

func (m *Manager) endPaused(paused Record, reason Reason, detail string) error {
	record := paused
	record.end(reason, detail)
	if err := m.write(paused, record); err != nil {
		return err
	}
	m.discard(paused.Snapshot)
	m.requestCollection()
	return nil
}

// recordRunning stores the record of a sandbox that has a new machine. If that has a save, this waits for the disk:
// a power cut could otherwise bring its pause back, and its next use would go on from there as if nothing were lost.
func (m *Manager) recordRunning(record *Record) error {
	if record.Snapshot == "" {
		return m.update(record)
	}
	return m.config.Store.CommitSandboxes(context.Background(), record)
}

// amend changes only the record of a running or paused sandbox.
func (m *Manager) amend(ctx context.Context, project, id string, edit func(*Record)) (record Record, err error) {
	store := func(before Record) error {
		record = before
		if edit(&record); record.Idle != before.Idle || record.Persistent != before.Persistent {
			return m.config.Store.CommitSandboxes(context.WithoutCancel(ctx), &record) // A power cut must not bring a deletion back.
		}
		return m.update(&record)
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		if err := store(in.record); err != nil {
			return err
		}
		m.setRecord(in, record)
		in.expiry.Reset(0)
		return nil
	}, store)
	return record, err
}

// Find returns a sandbox of any project, for a visitor who has only its id.
func (m *Manager) Find(ctx context.Context, id string) (Record, error) {
	m.mu.Lock()
	if in := m.live[id]; in != nil {
		defer m.mu.Unlock()
		return in.record, nil
	}
	m.mu.Unlock()
	record, err := m.config.Store.SandboxOfAnyProject(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) || record.State == Ended {
		return Record{}, errdefs.New(errdefs.NotFound, "there is no sandbox %.40q", id)
	}
	return record, err
}
