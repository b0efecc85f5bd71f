package branch

import (
	"cmp"
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/snapshots"
)

// Fork returns running copies of a sandbox, all of one moment. It makes all or none.
func (s *Service) Fork(ctx context.Context, project string, request sandbox.ForkRequest) ([]sandbox.Record, error) {
	if err := sandbox.CheckRange("count", request.Count, 1, s.Cluster.MaxForks()); err != nil {
		return nil, err
	}
	if err := sandbox.CheckTTL(request.TTL); err != nil {
		return nil, err
	}
	ctx, done, err := s.Tasks.BeginRequest(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	batch := sandbox.ForkBatch{Request: request}
	if request.IdempotencyKey == "" {
		return s.fork(ctx, project, batch)
	}

	batch.Fingerprint = sandbox.Fingerprint(request)
	unlock, err := s.keyLocks.Await(ctx, project+"/"+request.IdempotencyKey)
	if err != nil {
		return nil, err
	}
	defer unlock()
	earlier, err := s.earlierChildren(ctx, project, batch)
	if err != nil || earlier != nil {
		return earlier, err
	}
	return s.fork(ctx, project, batch)
}

// earlierChildren returns what is still recorded of the same request's first try.
func (s *Service) earlierChildren(ctx context.Context, project string, batch sandbox.ForkBatch) ([]sandbox.Record, error) {
	var children []sandbox.Record
	for i := range batch.Request.Count {
		child, found, err := s.Lifecycle.FindByKey(ctx, project, batch.Request.ChildKey(i))
		if err != nil {
			return nil, err
		}
		if !found {
			continue
		}
		if child.Fingerprint != batch.Fingerprint {
			return nil, sandbox.ErrKeyReused
		}
		children = append(children, child)
	}
	if len(children) > 0 && len(children) < batch.Request.Count {
		if err := s.Cluster.CheckPartialFork(children); err != nil {
			return nil, err
		}
	}
	return children, nil
}

func (s *Service) fork(ctx context.Context, project string, batch sandbox.ForkBatch) ([]sandbox.Record, error) {
	parent, err := s.findParent(ctx, project, batch.Request.ParentID)
	if err != nil {
		return nil, err
	}
	batch.Request.Group = cmp.Or(batch.Request.Group, parent.Group)
	if err := s.Lifecycle.CheckGroup(ctx, project, batch.Request.Group); err != nil {
		return nil, err
	}
	if parent.HasVolumes() {
		releaseAffinity, err := s.Cluster.HoldAffinity(ctx, parent)
		if err != nil {
			return nil, err
		}
		defer releaseAffinity()
	}
	reservations, err := s.Cluster.ReserveForks(ctx, parent, batch.Request.Count)
	if err != nil {
		return nil, err
	}
	defer reservations.Release()

	saved, err := s.captureParent(ctx, parent, &batch)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	children, err := s.startEverywhere(ctx, batch, saved, reservations)
	if err != nil {
		return nil, err
	}
	if err := s.Lifecycle.ConfirmGroup(ctx, children...); err != nil {
		return nil, err
	}
	return children, nil
}

func (s *Service) findParent(ctx context.Context, project, id string) (sandbox.Record, error) {
	parent, err := s.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return sandbox.Record{}, err
	}
	if parent.GPUs > 0 {
		return sandbox.Record{}, sandbox.NoMemoryWithGPUs("forks", "take a snapshot with files_only, and create from that")
	}
	if parent.State == sandbox.Ended {
		return sandbox.Record{}, parent.NotRunningError()
	}
	return parent, nil
}

// captureParent returns the state to fork from, and completes the batch with the parent's record of that moment.
func (s *Service) captureParent(ctx context.Context, parent sandbox.Record, batch *sandbox.ForkBatch) (sandbox.Snapshot, error) {
	captured, err := s.capture(ctx, parent, batch.Request.Step)
	if err != nil {
		return nil, err
	}
	batch.Parent = captured.Record
	batch.Parent.Resources = parent.Resources // It may have been resized since the room was reserved.
	batch.Point = sandbox.ForkPoint{Parent: parent.ID, Snapshot: s.IDs.NewForkPoint(), At: sandbox.Now()}
	if batch.Request.Step != nil {
		batch.Point.At = captured.Step.CreatedAt
		batch.Parent.ForgetMergesAfter(captured.Step.CreatedAt)
		batch.Parent.Network = batch.Parent.Network.NarrowedBy(captured.Step.Egress)
	}
	return captured.Saved, nil
}

func (s *Service) capture(ctx context.Context, parent sandbox.Record, step *int) (snapshots.Captured, error) {
	if step == nil {
		return s.Snapshots.Capture(ctx, parent.Project, parent.ID, sandbox.WithMemory)
	}
	return s.Snapshots.LoadStep(ctx, parent.Project, parent.ID, *step, sandbox.WithMemory)
}

// startEverywhere starts the children that there are reservations for here, and the others on other nodes.
func (s *Service) startEverywhere(ctx context.Context, batch sandbox.ForkBatch, saved sandbox.Snapshot, reservations admission.Reservations) ([]sandbox.Record, error) {
	if len(reservations) == batch.Request.Count {
		return s.StartChildren(ctx, batch, saved, reservations)
	}
	rest := batch
	rest.First = len(reservations)
	elsewhere, err := s.Cluster.Overflow(ctx, rest, saved)
	if err != nil || len(reservations) == 0 {
		return elsewhere, err
	}
	here, err := s.StartChildren(ctx, batch, saved, reservations)
	if err != nil {
		s.Lifecycle.DeleteAll(elsewhere...)
		return nil, err
	}
	return append(here, elsewhere...), nil
}

// StartChildren starts a child on this node for each reservation: all of them, or none.
func (s *Service) StartChildren(ctx context.Context, batch sandbox.ForkBatch, saved sandbox.Snapshot, reservations admission.Reservations) ([]sandbox.Record, error) {
	parent := batch.Parent
	role := pool.Role{Resources: parent.Resources, Defaults: parent.Defaults, RepeatRandom: batch.Request.RepeatRandom}
	machines, err := s.Pools.RestoreCopies(ctx, saved, len(reservations), role)
	if err != nil {
		return nil, err
	}
	children := make([]sandbox.Record, len(machines))
	var records []*sandbox.Record
	var starts []lifecycle.Start
	for i, machine := range machines {
		children[i] = batch.Child(i)
		records = append(records, &children[i])
		starts = append(starts, lifecycle.Start{Record: &children[i], Machine: machine, Reservation: reservations[i]})
	}
	_, err = s.Lifecycle.ActivateNew(starts, func() error {
		for _, start := range starts {
			if err := batch.StartChild(start.Record, start.Machine.ID()); err != nil {
				return err
			}
		}
		if err := s.Lifecycle.Insert(ctx, records...); err != nil {
			return err
		}
		s.storeForkPoint(batch, saved)
		s.recordFirstSteps(parent, children, saved)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return children, nil
}

// storeForkPoint keeps the parent's files of the fork's moment, as the base of later merges.
func (s *Service) storeForkPoint(batch sandbox.ForkBatch, saved sandbox.Snapshot) {
	name := batch.Point.Snapshot
	if s.Checkpoints.Has(name) { // An overflow can come to a node twice, or to the parent's own.
		return
	}
	target := checkpoint.Target{Project: batch.Parent.Project, Name: name, Content: sandbox.FilesOnly}
	s.Checkpoints.PutCopyLater(target, saved, func() {
		if in := s.Sandboxes.Instance(batch.Parent.Project, batch.Parent.ID); in != nil {
			in.PinForkPoint(name)
		}
	})
}

// recordFirstSteps gives all the children one snapshot as their first step.
func (s *Service) recordFirstSteps(parent sandbox.Record, children []sandbox.Record, saved sandbox.Snapshot) {
	if !parent.HasHistory() {
		return
	}
	step := sandbox.Step{Kind: sandbox.StartStep, Command: "forked from " + parent.ID, Snapshot: s.IDs.NewStep(), DiskStamp: saved.DiskStamp()}
	pending := s.Checkpoints.PutCopyLater(checkpoint.Target{Project: parent.Project, Name: step.Snapshot}, saved, func() {})
	for _, child := range children {
		s.History.Append(child, history.Entry{Step: step, Pending: pending})
	}
}
