package coordinator

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// MaxForks implements branch.Cluster. This node's own limit does not count, since children can overflow.
func (c *Coordinator) MaxForks() int { return sandbox.MaxForks }

// ReserveForks implements branch.Cluster. It waits for room only if the children cannot run elsewhere.
func (c *Coordinator) ReserveForks(ctx context.Context, parent sandbox.Record, count int) (admission.Reservations, error) {
	if requirementsOf(parent).HasAffinity() {
		return c.engine.Admission.ReserveAll(ctx, parent.Project, parent.Resources, count)
	}
	reservations, err := c.reserveUpTo(parent, count)
	if sandbox.IsDeclined(err) { // All of them overflow.
		return nil, nil
	}
	return reservations, err
}

// reserveUpTo takes as much room as there is now. It returns a *sandbox.Declined error only if there is none.
func (c *Coordinator) reserveUpTo(parent sandbox.Record, count int) (admission.Reservations, error) {
	var reservations admission.Reservations
	for range count {
		reservation, err := c.engine.Admission.ReserveNow(parent.Project, parent.Resources)
		if sandbox.IsDeclined(err) && len(reservations) > 0 {
			break
		}
		if err != nil {
			reservations.Release()
			return nil, err
		}
		reservations = append(reservations, reservation)
	}
	return reservations, nil
}

// Overflow implements branch.Cluster.
func (c *Coordinator) Overflow(ctx context.Context, batch sandbox.ForkBatch, saved sandbox.Snapshot) ([]sandbox.Record, error) {
	lent, err := c.lender.lend(snapshots.Captured{Record: batch.Parent, Saved: saved}, sandbox.WithMemory, snapshot.Version)
	if err != nil {
		return nil, err
	}
	batch.Lent = lent
	need := requirementsOf(batch.Parent)
	need.Memory = lent
	need.States = States{Snapshots: append(batch.Parent.ForkPointSnapshots(), lent)} // The children have none of the parent's steps.

	var children []sandbox.Record
	err = c.place(ctx, need, c.Limits.QueueTimeout, func(node string) error {
		// The call is not cancelled, since children that were started must be known, to be deleted.
		started, err := c.peer(node).startChildren(context.WithoutCancel(ctx), batch)
		if err != nil {
			return err
		}
		children = append(children, started...)
		batch.First += len(started)
		if batch.First < batch.Request.Count {
			return sandbox.Decline(errdefs.New(errdefs.Unavailable, "node %s has room for only %d of the children", node, len(started)))
		}
		return nil
	})
	if err != nil {
		c.engine.Lifecycle.DeleteAll(children...)
		return nil, err
	}
	return children, nil
}

// CheckPartialFork implements branch.Cluster. Each node records its own children, so the first try has failed half way.
func (c *Coordinator) CheckPartialFork(children []sandbox.Record) error {
	c.engine.Lifecycle.DeleteAll(children...)
	return errdefs.New(errdefs.Conflict, "the first try with this Idempotency-Key failed half way, and its children are deleted; use another key")
}
