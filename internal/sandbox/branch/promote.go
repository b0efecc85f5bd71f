package branch

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// Promote has a fork go on as an ancestor, by default its parent. The ancestor keeps its id, name,
// token and settings, and loses its own processes, files and size. The network rules of both hold.
func (s *Service) Promote(ctx context.Context, project, childID, into string) (sandbox.Record, error) {
	child, ancestor, err := s.findRelatives(ctx, project, childID, into)
	if err != nil {
		return sandbox.Record{}, err
	}
	err = s.Cluster.GatherForPromotion(ctx, child, ancestor)
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere {
		return s.Cluster.PromoteOn(ctx, owner, child, ancestor)
	}
	if err != nil {
		return sandbox.Record{}, err
	}
	if _, err := s.Lifecycle.ResumeForUse(ctx, project, child.ID); err != nil {
		return sandbox.Record{}, err
	}

	// The ancestor is the older, so it is locked first.
	return s.Sandboxes.Change(ctx, project, ancestor.ID, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (record sandbox.Record, err error) {
			unmark := in.MarkLeaving()
			defer unmark()
			err = s.History.PreserveRunning(in, func() (err error) {
				record, err = s.promoteInto(ctx, child.ID, promotion{ancestor: in.Record(), replaces: in})
				return err
			})
			return record, err
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			if err := s.History.PreservePaused(paused); err != nil {
				return sandbox.Record{}, err
			}
			return s.promoteInto(ctx, child.ID, promotion{ancestor: paused})
		},
	})
}

func (s *Service) findRelatives(ctx context.Context, project, childID, into string) (child, ancestor sandbox.Record, err error) {
	child, err = s.Sandboxes.Get(ctx, project, childID)
	if err != nil {
		return child, ancestor, err
	}
	if child.State == sandbox.Ended {
		return child, ancestor, child.NotRunningError()
	}
	into = cmp.Or(into, child.ParentID)
	if into == "" {
		return child, ancestor, errdefs.New(errdefs.Conflict, "sandbox %s is no fork, so it has no parent to take over", child.ID)
	}
	ancestor, err = s.Sandboxes.Get(ctx, project, into)
	if err != nil {
		return child, ancestor, err
	}
	if ancestor.GPUs+child.GPUs > 0 {
		return child, ancestor, sandbox.NoMemoryWithGPUs("promotion", "merge the files")
	}
	if !child.DescendsFrom(ancestor) {
		return child, ancestor, errdefs.New(errdefs.Conflict, "sandboxes %s and %s are unrelated: the first is no fork of the second", child.ID, ancestor.ID)
	}
	return child, ancestor, nil
}

// promotion is an ancestor whose lock is held.
type promotion struct {
	ancestor sandbox.Record
	// replaces is nil if the ancestor is paused.
	replaces *instance.Instance
}

func (s *Service) promoteInto(ctx context.Context, childID string, p promotion) (sandbox.Record, error) {
	return s.Sandboxes.Change(ctx, p.ancestor.Project, childID, instance.Change{
		Running: func(_ context.Context, child *instance.Instance) (sandbox.Record, error) {
			return s.promoteLocked(child, p)
		},
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return sandbox.Record{}, paused.NotRunningError()
		},
	})
}

// promoteLocked moves no memory: one transaction gives the child's machine to the ancestor's record.
func (s *Service) promoteLocked(child *instance.Instance, p promotion) (sandbox.Record, error) {
	ended := child.Record()
	record := p.ancestor
	if err := record.TakeOver(&ended); err != nil {
		return sandbox.Record{}, err
	}
	agent, err := child.Agent()
	if err != nil {
		return sandbox.Record{}, err
	}
	if err := s.setHostname(agent, record.ID); err != nil {
		return sandbox.Record{}, err
	}
	if err := s.Sandboxes.Commit(&ended, &record); err != nil {
		undoErr := s.setHostname(agent, ended.ID)
		return sandbox.Record{}, errors.Join(err, undoErr)
	}

	if p.replaces != nil {
		s.Lifecycle.Supersede(p.replaces, record)
		p.replaces.Reservation().Release()
	} else if p.ancestor.Snapshot != record.Snapshot {
		s.Checkpoints.Delete(p.ancestor.Snapshot)
	}
	s.Sandboxes.Reassign(child, record)
	s.History.Forget(ended.ID)
	s.History.Follow(child)
	child.TakeReading()
	s.Gateway.Update(record)
	if !slices.Equal(record.Mounts, ended.Mounts) {
		s.Attachments.TryToMount(child.Machine(), record)
	}
	s.Attachments.TryToTrust(agent, record)
	s.History.RecordLocked(child, sandbox.Step{Kind: sandbox.PromoteStep, Command: "from " + ended.ID})
	s.Checkpoints.RequestCollection()
	return record, nil
}

func (s *Service) setHostname(agent *client.Client, hostname string) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeouts.Start())
	defer cancel()
	return agent.Identify(ctx, guest.Identity{Hostname: hostname, Seed: rand.Uint64(), Renamed: true})
}
