package sandbox

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Promote has a fork go on as an ancestor, by default its parent. That one keeps
// its id, name, token and settings, and loses its own processes, files and size.
// The network rules of both hold.
func (m *Manager) Promote(ctx context.Context, project, childID, into string) (record Record, err error) {
	child, err := m.Get(ctx, project, childID)
	if err != nil {
		return Record{}, err
	} else if child.State == Ended {
		return Record{}, child.endedError()
	}
	if into = cmp.Or(into, child.ParentID); into == "" {
		return Record{}, errdefs.New(errdefs.Conflict, "sandbox %s is no fork, so it has no parent to take over", child.ID)
	}
	ancestor, err := m.Get(ctx, project, into)
	if err != nil {
		return Record{}, err
	}
	if into = ancestor.ID; ancestor.GPUs+child.GPUs > 0 {
		return Record{}, noMemoryWithGPUs("promotion", "merge the files")
	}
	if _, related := child.pointOf(into); into != child.ParentID && (!related || !ancestor.CreatedAt.Before(child.CreatedAt)) {
		return Record{}, errdefs.New(errdefs.Conflict, "sandboxes %s and %s are unrelated: the first is no fork of the second", child.ID, into)
	}
	brought, err := m.bringUnlessItReads(ctx, ancestor, child)
	if err != nil {
		return Record{}, err
	}
	if !brought && ancestor.State != Ended && ancestor.Node != m.node() && ancestor.Node != "" {
		record, _, err = m.ask(ctx, ancestor.Node, Errand{Project: project, ID: child.ID, PromoteInto: into})
		return record, err
	} else if _, err := m.bring(ctx, project, child.ID); err != nil {
		return Record{}, err
	} else if _, err := m.Resume(ctx, project, child.ID, ResumeRequest{cause: Used}); err != nil {
		return Record{}, err
	}
	// The older of two is always locked first.
	takeOver := func(parent Record, running *instance) error {
		return m.change(ctx, project, child.ID, func(heir *instance) error {
			err := m.promoteLocked(heir, parent, running)
			record = heir.record
			return err
		}, func(paused Record) error { return paused.endedError() })
	}
	err = m.change(ctx, project, into, func(in *instance) error {
		in.pausing.Store(true)
		defer in.pausing.Store(false)
		return m.withStateKept(in, func() error { return takeOver(in.record, in) })
	}, func(paused Record) error {
		if err := m.keepPauseAsStep(paused); err != nil {
			return err
		}
		if paused.Cause != Moved { // A move keeps the deadline.
			paused.startTTL(now())
		}
		return takeOver(paused, nil)
	})
	return record, err
}

// promoteLocked moves no memory: one transaction gives the heir's machine to the parent's record.
func (m *Manager) promoteLocked(heir *instance, parent Record, running *instance) error {
	next, gone := parent, heir.record
	next.State, next.MachineID, next.Snapshot, next.Notice = Running, gone.MachineID, cmp.Or(gone.Snapshot, parent.Snapshot), ""
	next.WasPaused = parent.WasPaused || gone.WasPaused
	if gone.Snapshot != "" {
		next.SavedAt = gone.SavedAt
	}
	next.Resources, next.Cause, next.Archived = gone.Resources, Promoted, false
	next.Network = parent.Network.narrowedBy(gone.Network.Egress())
	next.absorb(gone, ForkPoint{Parent: gone.ID, At: now()})
	gone.end(Promoted, "it goes on as sandbox "+parent.ID)
	if err := heir.rename(parent.ID, m.machines.startTimeout()); err != nil {
		return err
	}
	if err := m.config.Store.CommitSandboxes(context.Background(), &gone, &next); err != nil {
		return errors.Join(err, heir.rename(gone.ID, m.machines.startTimeout()))
	}
	if running != nil {
		m.supersedeLocked(running, next.Snapshot)
		m.vacate(parent.Project, parent.Resources)
	} else if parent.Snapshot != next.Snapshot {
		m.discard(parent.Snapshot)
	}
	m.mu.Lock()
	delete(m.live, gone.ID)
	delete(m.ledgers, gone.ID)
	heir.record, m.live[next.ID] = next, heir
	m.mu.Unlock()
	m.meter(heir)
	m.config.Gateway.Update(next)
	if !slices.Equal(next.Mounts, gone.Mounts) {
		m.tryToMount(heir.machine, next)
	}
	m.tryToTrust(heir.agent, next)
	heir.expiry.Reset(0)
	m.stepLocked(heir, Step{Kind: PromoteStep, Command: "from " + gone.ID})
	m.requestCollection()
	return nil
}

func (in *instance) rename(hostname string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if <-in.connected; in.agent == nil {
		return errAgentSilent
	}
	return in.agent.Identify(ctx, guest.Identity{Hostname: hostname, Seed: rand.Uint64(), Renamed: true})
}
