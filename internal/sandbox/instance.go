package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"ramet/internal/fault"
	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
)

// instance is a running sandbox.
type instance struct {
	// record is written under both turn and Manager.mu, so either is enough to read it.
	record  Record
	machine Machine
	// turn makes changes to the sandbox happen one at a time.
	turn sync.Mutex
	// connected is closed once agent is set, or the sandbox has ended without one.
	connected chan struct{}
	agent     *client.Client
	expiry    *time.Timer
	// ended is closed once the record says why.
	ended chan struct{}
}

// adopt watches over a sandbox whose record is stored and whose room is
// counted. Without an agent, it first connects to the one that is there.
func (m *Manager) adopt(record Record, machine Machine, agent *client.Client) {
	in := &instance{record: record, machine: machine, agent: agent, connected: make(chan struct{}), ended: make(chan struct{})}
	in.expiry = time.NewTimer(time.Until(record.Deadline))
	m.mu.Lock()
	m.live[record.ID] = in
	m.mu.Unlock()
	if agent != nil {
		close(in.connected)
	}
	m.tasks.Go(func() {
		defer in.expiry.Stop()
		if agent != nil || m.reconnect(in) {
			m.watch(in)
		}
	})
}

func (m *Manager) reconnect(in *instance) bool {
	ctx, cancel := context.WithTimeoutCause(m.ctx, m.config.SilenceLimit, wire.ErrSilent)
	defer cancel()
	err := in.machine.Continue(ctx) // The last server may have died in the middle of a pause.
	var v *vessel
	if err == nil {
		if v, err = m.machines.connect(ctx, in.machine, true); err == nil {
			in.agent = v.agent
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
			in.agent.Close(in.record.endedError())
			return
		case <-m.ctx.Done():
			in.agent.Close(errStopping)
			return
		}
	}
}

func (m *Manager) expire(in *instance) {
	in.turn.Lock()
	defer in.turn.Unlock()
	if left := time.Until(in.record.Deadline); left > 0 {
		in.expiry.Reset(left)
		return
	}
	m.endLocked(in, Expired, "its time to live ran out")
}

func (m *Manager) endAfterFailure(in *instance, cause error) {
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.record.State == Ended {
		return
	}
	reason, detail := Lost, "its kernel or agent stopped unexpectedly"
	death := m.machines.destroy(in.machine)
	switch {
	case death.OutOfMemory:
		reason, detail = OutOfMemory, "it passed its memory limit in a way that killing one of its processes could not stop"
	case errors.Is(cause, wire.ErrProtocol) || errors.Is(cause, wire.ErrSilent):
		reason, detail = GuestFailed, cause.Error()
	}
	m.config.Log.Warn("a sandbox failed", "id", in.record.ID, "reason", reason, "error", cause, "log", death.Log)
	m.endLocked(in, reason, detail)
}

// endLocked stops the sandbox's code, and records why. The rest follows in the background.
func (m *Manager) endLocked(in *instance, reason Reason, detail string) {
	if in.record.State == Ended {
		return
	}
	record := in.record
	record.end(reason, detail)
	// A full disk must not keep a sandbox alive. The next start then finds it lost.
	if err := m.config.Store.UpdateSandbox(context.Background(), &record); err != nil {
		m.config.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", err)
	}
	m.mu.Lock()
	in.record = record
	delete(m.live, record.ID)
	m.mu.Unlock()
	close(in.ended)
	m.machines.destroyLater(in.machine, func() { m.admission.release(record.Shape) })
}

func (r *Record) end(reason Reason, detail string) {
	r.State, r.EndedAt, r.EndReason, r.EndDetail = Ended, now(), reason, detail
	r.Env = nil // It may hold secrets, and is of no more use.
}

func (r *Record) endedError() error {
	return fault.New(fault.SandboxEnded, "sandbox %s has ended (%s): %s", r.ID, r.EndReason, r.EndDetail)
}

// running returns a sandbox's instance, or an error that says what became of it.
func (m *Manager) running(ctx context.Context, project, id string) (*instance, error) {
	m.mu.Lock()
	in := m.live[id]
	found := in != nil && in.record.Project == project
	m.mu.Unlock()
	if found {
		return in, nil
	}
	record, err := m.Get(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return nil, record.endedError()
}

// change runs f while nothing else changes the sandbox, if it is running.
func (m *Manager) change(ctx context.Context, project, id string, f func(*instance) error) error {
	done, err := m.begin()
	if err != nil {
		return err
	}
	defer done()
	in, err := m.running(ctx, project, id)
	if err != nil {
		return err
	}
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.record.State == Ended {
		_, err := m.running(ctx, project, id)
		return err
	}
	return f(in)
}

// Delete ends a sandbox, or dismisses one that has ended. Its code has stopped when this returns.
func (m *Manager) Delete(ctx context.Context, project, id string) error {
	err := m.change(ctx, project, id, func(in *instance) error {
		m.endLocked(in, Deleted, "it was deleted")
		return nil
	})
	if !fault.Is(err, fault.SandboxEnded) {
		return err
	}
	record, err := m.Get(ctx, project, id)
	if err != nil {
		return err
	}
	record.EndReason, record.EndDetail = Deleted, fmt.Sprintf("it was deleted after it had ended (%s): %s", record.EndReason, record.EndDetail)
	return m.config.Store.UpdateSandbox(ctx, &record)
}

// SetTTL moves a sandbox's deadline to ttl from now.
func (m *Manager) SetTTL(ctx context.Context, project, id string, ttl time.Duration) (record Record, err error) {
	if err := checkTTL(ttl); err != nil {
		return Record{}, err
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		record = in.record
		record.Deadline = now().Add(ttl)
		if err := m.config.Store.UpdateSandbox(context.WithoutCancel(ctx), &record); err != nil {
			return err
		}
		m.mu.Lock()
		in.record = record
		m.mu.Unlock()
		in.expiry.Reset(ttl)
		return nil
	})
	return record, err
}
