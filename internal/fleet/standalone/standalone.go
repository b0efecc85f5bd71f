// Package standalone is the engine's cluster on a single machine. That machine owns every
// sandbox, has every volume and snapshot, and holds every group's lease.
package standalone

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/engine"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/snapshots"
)

// errNoOtherNode is for the calls that follow only from a record that names another node. A single machine's database has none.
var errNoOtherNode = errors.New("a single machine has no other node")

// Cluster implements engine.Cluster. Its zero value is ready for engine.Open.
type Cluster struct {
	engine *engine.Engine
}

// Bind implements engine.Cluster.
func (c *Cluster) Bind(bound *engine.Engine) {
	c.engine = bound
}

// Start takes the groups' leases, and resumes the sandboxes that the last stop of the host has paused.
func (c *Cluster) Start(ctx context.Context) error {
	if err := c.engine.Groups.HoldAll(ctx); err != nil {
		return err
	}
	c.engine.Tasks.Go(func() {
		err := c.resumeAfterStop(c.engine.Tasks.Context())
		if err != nil && !c.engine.Tasks.IsStopped() {
			c.engine.Lifecycle.Log.Warn("sandboxes that the last stop has paused stay so", "error", err)
		}
	})
	return nil
}

func (c *Cluster) resumeAfterStop(ctx context.Context) error {
	paused, err := c.engine.Sandboxes.Records.Sandboxes(ctx, sandbox.Query{State: sandbox.Paused})
	if err != nil {
		return err
	}
	var failures []error
	for _, record := range paused {
		if record.IsMigrating() && ctx.Err() == nil {
			_, err := c.engine.Lifecycle.ResumeIfMigrating(ctx, record.Project, record.ID, admission.Wait)
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// Node is empty, as it is in each record.
func (*Cluster) Node() string { return "" }

// LeaseInDoubt is false, since there is no lease.
func (*Cluster) LeaseInDoubt() bool { return false }

// Draining is false, since there is nowhere to drain to.
func (*Cluster) Draining() bool { return false }

// Claim has nothing to do, since the machine owns every sandbox.
func (*Cluster) Claim(_ context.Context, record sandbox.Record) (sandbox.Record, error) {
	return record, nil
}

// Share has nobody to share with.
func (*Cluster) Share(sandbox.Record, string) error { return nil }

// ShareWithSteps has nobody to share with.
func (*Cluster) ShareWithSteps(sandbox.Record, string) error { return nil }

// RunningElsewhere finds none.
func (*Cluster) RunningElsewhere(context.Context) ([]sandbox.Record, error) { return nil, nil }

// Place waits for room on this machine.
func (c *Cluster) Place(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error) {
	return c.engine.Lifecycle.CreateHere(ctx, project, request, admission.Wait)
}

// ReserveToResume waits for room on this machine.
func (c *Cluster) ReserveToResume(ctx context.Context, paused sandbox.Record, _ admission.WhenFull) (*admission.Reservation, error) {
	return c.engine.Admission.Reserve(ctx, paused.Project, paused.Resources, c.engine.Admission.Limits.QueueTimeout)
}

// MaxForks is no more than the machine could ever run.
func (c *Cluster) MaxForks() int {
	return min(sandbox.MaxForks, c.engine.Admission.Limits.MaxSandboxes)
}

// ReserveForks waits until this machine has room for all the children.
func (c *Cluster) ReserveForks(ctx context.Context, parent sandbox.Record, count int) (admission.Reservations, error) {
	return c.engine.Admission.ReserveAll(ctx, parent.Project, parent.Resources, count)
}

// CheckPartialFork accepts it. One transaction records all the children, so the others have ended and are forgotten.
func (*Cluster) CheckPartialFork([]sandbox.Record) error { return nil }

// EndUnrecorded lets the sandbox end, since a full disk must not keep it alive. The next start then finds it lost.
func (*Cluster) EndUnrecorded(sandbox.Record, error) error { return nil }

// TryMigrateLocked finds no node with room.
func (*Cluster) TryMigrateLocked(*instance.Instance, string) bool { return false }

// Volumes, links and sandboxes are all on this machine, so the next methods have nothing to check or to move.

// CheckAffinity implements settings.Cluster.
func (*Cluster) CheckAffinity(context.Context, sandbox.Record) error { return nil }

// HoldAffinity implements lifecycle.Cluster.
func (*Cluster) HoldAffinity(context.Context, sandbox.Record) (release func(), err error) {
	return func() {}, nil
}

// TryHoldAffinity implements lifecycle.Cluster.
func (*Cluster) TryHoldAffinity(context.Context, sandbox.Record) (release func(), err error) {
	return func() {}, nil
}

// PullToVolumes implements settings.Cluster.
func (*Cluster) PullToVolumes(context.Context, string, string, []sandbox.Mount) error { return nil }

// PullFromOlderNode implements branch.Cluster.
func (*Cluster) PullFromOlderNode(context.Context, string, string) error { return nil }

// GatherForPromotion implements branch.Cluster.
func (*Cluster) GatherForPromotion(context.Context, sandbox.Record, sandbox.Record) error { return nil }

// The engine calls the remaining methods only after an answer that those above never give.

// HandOff implements settings.Cluster.
func (*Cluster) HandOff(sandbox.Record) {}

// Overflow implements branch.Cluster.
func (*Cluster) Overflow(context.Context, sandbox.ForkBatch, sandbox.Snapshot) ([]sandbox.Record, error) {
	return nil, errNoOtherNode
}

// PromoteOn implements branch.Cluster.
func (*Cluster) PromoteOn(context.Context, string, sandbox.Record, sandbox.Record) (sandbox.Record, error) {
	return sandbox.Record{}, errNoOtherNode
}

// DeleteOn implements lifecycle.Cluster.
func (*Cluster) DeleteOn(context.Context, string, string, string) error { return errNoOtherNode }

// CaptureOn implements snapshots.Cluster.
func (*Cluster) CaptureOn(context.Context, string, string, string, sandbox.Content) (snapshots.Captured, error) {
	return snapshots.Captured{}, errNoOtherNode
}

// LoadStepOn implements snapshots.Cluster.
func (*Cluster) LoadStepOn(context.Context, string, string, string, int, sandbox.Content) (snapshots.Captured, error) {
	return snapshots.Captured{}, errNoOtherNode
}
