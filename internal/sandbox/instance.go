package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// instance is a running sandbox.
type instance struct {
	// record is written under both turn and Manager.mu, so either is enough to read it.
	record  Record
	project string
	machine Machine
	// turn makes changes to the sandbox happen one at a time.
	turn sync.Mutex
	// connected is closed once agent is set, or the sandbox has ended without one.
	connected chan struct{}
	agent     *client.Client
	expiry    *time.Timer
	pausing   atomic.Bool
	// paced is set while one of its commands has, or waits for, a slot.
	paced atomic.Bool
	// forkPoint is set by pin.
	forkPoint atomic.Pointer[string]
	// ended is closed once the record says that it is paused, or why it has ended.
	ended chan struct{}
	// replaced is set before that if the sandbox goes on in another instance.
	replaced  bool
	gauge     gauge
	autosave  autosave
	unstepped unstepped
}

// adopt watches over a sandbox whose record is stored and whose room is
// counted. Without an agent, it first connects to the one that is there.
func (m *Manager) adopt(record Record, machine Machine, agent *client.Client) *instance {
	in := &instance{record: record, project: record.Project, machine: machine, agent: agent, connected: make(chan struct{}), ended: make(chan struct{})}
	in.expiry = time.NewTimer(min(record.timeLeft(), cmp.Or(record.Idle.After, NoTTL)))
	m.config.Gateway.Attach(record, machine, agent == nil)
	m.meter(in)
	m.mu.Lock()
	m.live[record.ID] = in
	m.mu.Unlock()
	if agent != nil {
		m.diskWatch.add(in)
		agent.Touch() // It may have waited in a pool.
		close(in.connected)
	}
	m.tasks.Go(func() {
		defer in.expiry.Stop()
		if agent != nil || m.reconnect(in, record) {
			if record.History.Steps > 0 {
				m.tasks.Go(func() { m.followEnds(in) })
			}
			m.watch(in)
		}
	})
	return in
}

func (m *Manager) reconnect(in *instance, record Record) bool {
	ctx, cancel := wire.Patience(m.ctx, m.config.SilenceLimit, m.isShaken)
	defer cancel()
	// The last server may have died in the middle of a pause or a resize.
	m.tryToMount(in.machine, record)
	err := in.machine.Continue(ctx)
	_ = in.machine.Resize(ctx, record.Resources, record.Resources) // A guest that has outgrown it has the backstop.
	var v *vessel
	if err == nil {
		if v, err = m.machines.connect(ctx, in.machine, true); err == nil {
			in.agent = v.agent
			m.tryToTrust(v.agent, record)
		}
	}
	close(in.connected) // First, since whoever waits for it may have the turn.
	if err != nil && m.ctx.Err() == nil {
		m.endAfterFailure(in, err)
	}
	return err == nil
}

func (m *Manager) watch(in *instance) {
	for {
		select {
		case <-in.expiry.C:
			m.expire(in)
		case <-in.agent.Done():
			m.endAfterFailure(in, in.agent.Err())
			return
		case <-in.ended:
			in.agent.Close(in.endedError())
			return
		case <-m.ctx.Done():
			in.agent.Close(errStopping)
			return
		}
	}
}

func (m *Manager) endAfterFailure(in *instance, cause error) {
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.record.State != Running {
		return
	}
	m.takeReading(in, true)
	death := m.machines.destroy(in.machine)
	reason, detail := Lost, cmp.Or(death.Cause, "its kernel or agent stopped unexpectedly")
	switch {
	case death.OutOfMemory:
		reason, detail = OutOfMemory, "it passed its memory limit in a way that killing one of its processes could not stop"
	case errors.Is(cause, wire.ErrProtocol) || errors.Is(cause, wire.ErrSilent):
		reason, detail = GuestFailed, cause.Error()
	}
	m.config.Log.Warn("a sandbox failed", "id", in.record.ID, "reason", reason, "error", cause, "log", death.Log)
	_ = m.endLocked(in, reason, detail) // It has been logged.
}

// endLocked stops the sandbox's code, and records why. After an error, a sandbox that was to be deleted is still there.
func (m *Manager) endLocked(in *instance, reason Reason, detail string) (failure error) {
	if in.record.State != Running {
		return nil
	}
	record := in.record
	record.end(reason, detail)
	// A full disk must not keep a sandbox alive. The next start then finds it lost.
	if err := m.write(in.record, record); m.config.Fleet != nil && err != nil && record.State == Ended && (reason == Deleted || reason == Expired) {
		return err
	} else if err != nil {
		if m.config.Fleet != nil {
			m.recordEndLater(record)
		}
		m.config.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", err)
		if record.Snapshot = in.record.Snapshot; record.Snapshot != "" { // The stored record still names it.
			failure = errdefs.New(errdefs.Unavailable, "the sandbox has stopped, but its last pause could not be deleted; try again")
		}
	}
	m.retireLocked(in, record)
	return failure
}

// setRecord needs the instance's turn.
func (m *Manager) setRecord(in *instance, record Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	in.record = record
}

// update cannot be cancelled: a write that was given up on may have happened all the same.
func (m *Manager) update(record *Record) error {
	return m.config.Store.UpdateSandbox(context.Background(), record)
}

// write stores a change, and waits for the disk if a snapshot's fate depends on it.
func (m *Manager) write(before, after Record) error {
	if before.Snapshot != after.Snapshot {
		return m.config.Store.CommitSandboxes(context.Background(), &after)
	}
	return m.update(&after)
}

// retireLocked takes the machine away from a sandbox that is now recorded as paused or ended.
func (m *Manager) retireLocked(in *instance, record Record) {
	outdated := in.record.Snapshot
	m.takeReading(in, true)
	if in.record.Lineage != nil || in.record.History.Steps > 0 || in.forkPoint.Load() != nil {
		defer m.requestCollection()
	}
	if record.State == Paused {
		m.machines.destroy(in.machine) // Now, since a pause is to free its memory.
	}
	m.config.Quotas.Give(record.Project, record.use()) // Before the host's room, so that a create can follow a delete at once.
	m.mu.Lock()
	in.record = record
	delete(m.live, record.ID)
	delete(m.ledgers, record.ID)
	m.mu.Unlock()
	close(in.ended)
	m.config.Gateway.Detach(in.machine.ID())
	if record.State == Paused {
		m.admission.release(record.Resources)
	} else {
		m.machines.destroyLater(in.machine, func() { m.admission.release(record.Resources) })
	}
	if outdated != "" && outdated != record.Snapshot {
		m.machines.destroying.Go(func() { m.discard(outdated) })
	}
}

// end falls back on the last save, if there was one and the end was not asked for.
func (r *Record) end(reason Reason, detail string) {
	if r.Snapshot != "" && reason != Deleted && reason != Expired && reason != Promoted {
		r.fallBack(reason, detail)
		return
	}
	r.State, r.EndedAt, r.EndReason, r.EndDetail, r.Snapshot = Ended, now(), reason, detail, ""
	r.SavedAt = time.Time{}
	r.Env, r.Token, r.Lineage = nil, "", nil // They hold secrets and disk space, and are of no more use.
}

func (in *instance) endedError() error {
	if in.replaced {
		return errReplaced
	}
	return in.record.endedError()
}

// endedError says why the sandbox is not running.
func (r *Record) endedError() error {
	if err := r.checkNotLost(); err != nil {
		return err
	}
	if r.State == Paused && r.Cause == Moved {
		return errMoving
	} else if r.State == Paused {
		return errdefs.New(errdefs.SandboxPaused, "sandbox %s is paused: %s", r.ID, cmp.Or(r.Notice, "its next use resumes it"))
	}
	return errdefs.New(errdefs.SandboxEnded, "sandbox %s has ended (%s): %s", r.ID, r.EndReason, r.EndDetail)
}

// hush is wire.Host.Hush: a copy that is saved meanwhile finds no message half read.
func (in *instance) hush() (speak func(), err error) {
	if <-in.connected; in.agent != nil {
		if speak, err = in.agent.Hush(); err == nil {
			in.agent.AwaitStarts()
			return speak, nil
		}
	}
	return nil, errAgentSilent
}

var errAgentSilent = errdefs.New(errdefs.GuestFailed, "the sandbox's agent has stopped answering")

// awaitTurn waits for the change in progress, such as a step.
func (in *instance) awaitTurn() {
	in.turn.Lock()
	defer in.turn.Unlock()
}

// saveRunning returns the state of a sandbox that runs on.
func (m *Manager) saveRunning(in *instance) (Snapshot, error) {
	speak, err := in.hush()
	if err != nil {
		return nil, err
	}
	defer speak()
	return m.save(in, SaveOptions{})
}

// save must follow hush. No caller can cancel it: the sentry would go on anyway.
func (m *Manager) save(in *instance, options SaveOptions) (Snapshot, error) {
	ctx, cancel := wire.Patience(context.Background(), m.machines.startTimeout(), m.isShaken)
	defer cancel()
	options.Resources = in.record.Resources
	saved, err := in.machine.Snapshot(ctx, options)
	return saved, explainFullDisk(err)
}
