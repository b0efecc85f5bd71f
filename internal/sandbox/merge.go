package sandbox

import (
	"cmp"
	"context"

	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

// MergeRequest asks for one sandbox's changes to files in another.
type MergeRequest struct {
	Target string
	Source Ref
	// Base is by default the last state that both come from.
	Base   *Ref
	Filter fsdiff.Filter
	DryRun bool
}

// MergeResult has no changes if it has conflicts. Their data can no longer be read.
type MergeResult struct {
	Changes   []fsdiff.Change
	Conflicts []fsdiff.Conflict
}

// Merge changes nothing if there is a conflict.
func (m *Manager) Merge(ctx context.Context, project string, request MergeRequest) (result MergeResult, err error) {
	if err := request.Filter.Check(); err != nil {
		return result, err
	}
	into, err := m.Get(ctx, project, request.Target)
	if err != nil {
		return result, err
	}
	unlock, err := m.lockKey(ctx, project, "\nmerge "+into.ID)
	if err != nil {
		return result, err
	}
	defer unlock()
	err = m.compare(ctx, project, func(c *comparison) error {
		from, err := c.find("from", request.Source)
		if err != nil {
			return err
		}
		source, err := c.treeOf(from.saved)
		if err != nil {
			return err
		}
		base, err := c.mergeBase(request, from, into.ID, source)
		if err != nil {
			return err
		}
		target, err := c.open("target", Ref{Sandbox: into.ID})
		if err != nil {
			return err
		}
		plan, conflicts, err := fsdiff.Merge(c.ctx, base, source, target, request.Filter)
		if result.Conflicts = conflicts; err != nil || len(conflicts) > 0 {
			return err
		}
		if result.Changes = plan.Changes(); request.DryRun {
			return nil
		}
		return c.carryOut(request, from, into.ID, result.Changes)
	})
	return result, err
}

func (c *comparison) carryOut(request MergeRequest, from state, targetID string, changes []fsdiff.Change) error {
	if err := c.takeFromOlder(c.ctx, c.project, targetID); err != nil {
		return err
	}
	g, err := c.Guest(c.ctx, c.project, targetID)
	if err != nil {
		return err
	}
	g.keepChanges(always)
	if err := g.apply(c.ctx, changes); err != nil {
		return err
	}
	// After a whole merge, the next one begins where this one ended.
	if request.Base == nil && len(request.Filter.Paths)+len(request.Filter.Excluded) == 0 {
		point := ForkPoint{Parent: from.of.ID, Snapshot: c.newName(forkPointPrefix), At: from.at}
		if _, err := c.amend(context.WithoutCancel(c.ctx), c.project, targetID, func(r *Record) { r.absorb(from.of, point) }); err != nil {
			c.config.Log.Warn("a merge was made, but the next will begin at the older base", "id", targetID, "error", err)
		}
		c.keepCopyLater(c.project, point.Snapshot, from.saved, true, func() {})
	}
	c.leaveStep(g.instance, Step{Kind: MergeStep, Command: "from " + cmp.Or(request.Source.Sandbox, request.Source.Snapshot)})
	return nil
}

func (c *comparison) mergeBase(request MergeRequest, source state, targetID string, like *fsdiff.Tree) (*fsdiff.Tree, error) {
	switch {
	case request.Base != nil && request.Base.isTemplate():
		return like.Image()
	case request.Base != nil:
		return c.open("base", *request.Base)
	case request.Source.Sandbox == "":
		return nil, errdefs.Field("base", "is needed to merge from a snapshot")
	}
	from := source.of
	into, err := c.Get(c.ctx, c.project, targetID) // Again, since the merge before may have changed it.
	if err != nil {
		return nil, err
	}
	point, related := commonPoint(from, into)
	if from.ID == into.ID || !related {
		return nil, errdefs.New(errdefs.Conflict, "sandboxes %s and %s are unrelated: neither is a fork of the other, nor are both of a third; give a base", from.ID, into.ID)
	}
	if point.At.After(source.at) {
		return nil, errdefs.New(errdefs.Conflict, "the target has all that the source had at that step; to undo what came later, give a base")
	}
	saved, err := c.load(point.Snapshot, true)
	if err != nil {
		return nil, errdefs.New(errdefs.BadSnapshot, "the state that both come from is no longer stored; give a base (%v)", err)
	}
	return c.treeOf(saved)
}
