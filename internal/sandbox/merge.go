package sandbox

import (
	"cmp"
	"context"

	"ramet/internal/fault"
	"ramet/internal/tree"
)

// MergeRequest asks for one sandbox's changes to files in another.
type MergeRequest struct {
	Target string
	Source Ref
	// Base is by default the last state that both come from.
	Base   *Ref
	Filter tree.Filter
	DryRun bool
}

// MergeResult has no changes if it has conflicts. Their data can no longer be read.
type MergeResult struct {
	Changes   []tree.Change
	Conflicts []tree.Conflict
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
		source, err := c.open("from", request.Source, nil)
		if err != nil {
			return err
		}
		base, err := c.mergeBase(request, into, source)
		if err != nil {
			return err
		}
		target, err := c.open("target", Ref{Sandbox: into.ID}, nil)
		if err != nil {
			return err
		}
		plan, conflicts, err := tree.Merge(c.ctx, base, source, target, request.Filter)
		if result.Conflicts = conflicts; err != nil || len(conflicts) > 0 {
			return err
		}
		if result.Changes = plan.Changes(); request.DryRun {
			return nil
		}
		g, err := m.Guest(c.ctx, project, into.ID)
		if err == nil {
			err = g.apply(c.ctx, result.Changes)
		}
		if err == nil {
			m.leaveStep(g.instance, Step{Kind: MergeStep, Command: "from " + cmp.Or(request.Source.Sandbox, request.Source.Snapshot)})
		}
		return err
	})
	return result, err
}

func (c *comparison) mergeBase(request MergeRequest, into Record, source *tree.Tree) (*tree.Tree, error) {
	if request.Base != nil {
		return c.open("base", *request.Base, source)
	}
	if request.Source.Sandbox == "" {
		return nil, fault.Field("base", "is needed to merge from a snapshot")
	}
	from, err := c.Get(c.ctx, c.project, request.Source.Sandbox)
	if err != nil {
		return nil, err
	}
	point, related := commonPoint(from, into)
	if from.ID == into.ID || !related {
		return nil, fault.New(fault.Conflict, "sandboxes %s and %s are unrelated: neither is a fork of the other, nor are both of a third; give a base", from.ID, into.ID)
	}
	saved, err := c.load(point.Snapshot, true)
	if err != nil {
		return nil, fault.New(fault.BadSnapshot, "the state that both come from is no longer stored; give a base (%v)", err)
	}
	return c.treeOf(saved)
}
