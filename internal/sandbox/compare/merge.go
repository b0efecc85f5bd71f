package compare

import (
	"cmp"
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// MergeRequest asks for one sandbox's changes to files in another.
type MergeRequest struct {
	Target string
	Source sandbox.Ref
	// Base is by default the last state that both come from.
	Base   *sandbox.Ref
	Filter fsdiff.Filter
	DryRun bool
}

// isWhole reports whether the merge takes all that the source has and the target lacks.
func (r MergeRequest) isWhole() bool {
	return r.Base == nil && len(r.Filter.Paths) == 0 && len(r.Filter.Excluded) == 0
}

// MergeResult has no changes if it has conflicts. The data of neither can still be read.
type MergeResult struct {
	Changes   []fsdiff.Change
	Conflicts []fsdiff.Conflict
}

// Merge changes nothing if there is a conflict.
func (s *Service) Merge(ctx context.Context, project string, request MergeRequest) (result MergeResult, err error) {
	if err := request.Filter.Check(); err != nil {
		return MergeResult{}, err
	}
	target, err := s.Sandboxes.Get(ctx, project, request.Target)
	if err != nil {
		return MergeResult{}, err
	}
	request.Target = target.ID
	unlock, err := s.mergeLocks.Await(ctx, target.ID)
	if err != nil {
		return MergeResult{}, err
	}
	defer unlock()
	err = s.compare(ctx, project, func(ctx context.Context, c *comparison) (err error) {
		result, err = c.merge(ctx, request)
		return err
	})
	return result, err
}

func (c *comparison) merge(ctx context.Context, request MergeRequest) (MergeResult, error) {
	from, err := c.find(ctx, "from", request.Source)
	if err != nil {
		return MergeResult{}, err
	}
	source, err := c.treeOf(ctx, from.saved)
	if err != nil {
		return MergeResult{}, err
	}
	base, err := c.openBase(ctx, request, from, source)
	if err != nil {
		return MergeResult{}, err
	}
	target, err := c.open(ctx, "target", sandbox.Ref{Sandbox: request.Target})
	if err != nil {
		return MergeResult{}, err
	}
	plan, conflicts, err := fsdiff.Merge(ctx, base, source, target, request.Filter)
	if err != nil || len(conflicts) > 0 {
		return MergeResult{Conflicts: conflicts}, err
	}
	result := MergeResult{Changes: plan.Changes()}
	if request.DryRun {
		return result, nil
	}
	return result, c.applyMerge(ctx, request, from, result.Changes)
}

func (c *comparison) openBase(ctx context.Context, request MergeRequest, from state, source *fsdiff.Tree) (*fsdiff.Tree, error) {
	switch {
	case request.Base != nil && request.Base.IsTemplate():
		return source.Image()
	case request.Base != nil:
		return c.open(ctx, "base", *request.Base)
	case request.Source.Sandbox == "":
		return nil, errdefs.Field("base", "is needed to merge from a snapshot")
	}
	into, err := c.Sandboxes.Get(ctx, c.project, request.Target) // The merge before this one may have changed the record.
	if err != nil {
		return nil, err
	}
	point, related := sandbox.CommonPoint(from.of, into)
	if from.of.ID == into.ID || !related {
		return nil, errdefs.New(errdefs.Conflict, "sandboxes %s and %s are unrelated: neither is a fork of the other, nor are both of a third; give a base", from.of.ID, into.ID)
	}
	if point.At.After(from.at) {
		return nil, errdefs.New(errdefs.Conflict, "the target has all that the source had at that step; to undo what came later, give a base")
	}
	saved, err := c.Checkpoints.Load(point.Snapshot, sandbox.FilesOnly)
	if err != nil {
		return nil, errdefs.New(errdefs.BadSnapshot, "the state that both come from is no longer stored; give a base (%v)", err)
	}
	return c.treeOf(ctx, saved)
}

func (c *comparison) applyMerge(ctx context.Context, request MergeRequest, from state, changes []fsdiff.Change) error {
	if err := c.Cluster.PullFromOlderNode(ctx, c.project, request.Target); err != nil {
		return err
	}
	target, err := c.Sessions.Open(ctx, c.project, request.Target)
	if err != nil {
		return err
	}
	target.KeepChanges()
	if err := apply(ctx, target, changes); err != nil {
		return err
	}
	if request.isWhole() {
		c.noteMerge(ctx, request.Target, from)
	}
	target.RecordStep(sandbox.Step{Kind: sandbox.MergeStep, Command: "from " + cmp.Or(request.Source.Sandbox, request.Source.Snapshot)})
	return nil
}

// noteMerge lets the next merge begin where this one has ended.
func (c *comparison) noteMerge(ctx context.Context, targetID string, from state) {
	point := sandbox.ForkPoint{Parent: from.of.ID, Snapshot: c.IDs.NewForkPoint(), At: from.at}
	_, err := c.Sandboxes.Edit(context.WithoutCancel(ctx), c.project, targetID, func(record *sandbox.Record) {
		record.NoteMerge(from.of, point)
	})
	if err != nil {
		c.Log.Warn("a merge was made, but the next will begin at the older base", "id", targetID, "error", err)
	}
	stored := checkpoint.Target{Project: c.project, Name: point.Snapshot, Content: sandbox.FilesOnly}
	c.Checkpoints.PutCopyLater(stored, from.saved, func() {})
}
