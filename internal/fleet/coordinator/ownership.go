package coordinator

import (
	"context"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// Node implements sandbox.Ownership.
func (c *Coordinator) Node() string { return c.Fleet.Name() }

// LeaseInDoubt implements sandbox.Ownership.
func (c *Coordinator) LeaseInDoubt() bool { return c.Fleet.LeaseInDoubt() }

// Draining implements sandbox.Ownership.
func (c *Coordinator) Draining() bool { return c.Fleet.Draining() }

// Claim implements sandbox.Ownership.
func (c *Coordinator) Claim(ctx context.Context, record sandbox.Record) (sandbox.Record, error) {
	if record.State != sandbox.Paused || record.Node != "" {
		return record, nil
	}
	return c.Fleet.ClaimSandbox(context.WithoutCancel(ctx), record.ID)
}

// Share implements sandbox.Ownership.
func (c *Coordinator) Share(of sandbox.Record, name string) error {
	c.engine.History.AwaitStored(of)
	return c.share(of, []string{name})
}

// ShareWithSteps implements sandbox.Ownership.
func (c *Coordinator) ShareWithSteps(of sandbox.Record, name string) error {
	if !of.HasHistory() {
		return c.Share(of, name)
	}
	c.engine.History.AwaitStored(of)
	steps, err := c.Records.Steps(context.Background(), of.ID, 0, sandbox.MaxSteps)
	if err != nil {
		return err
	}
	names := []string{name}
	for _, step := range steps {
		names = append(names, step.Snapshot)
	}
	return c.share(of, names)
}

func (c *Coordinator) share(of sandbox.Record, names []string) error {
	names = append(names, of.ForkPointSnapshots()...)
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	return c.Fleet.Share(context.Background(), of.Project, names...)
}

// releaseLocked leaves a paused sandbox without an owner. It needs the sandbox's lock, and has the form of an instance.Change's Paused.
func (c *Coordinator) releaseLocked(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
	// It may have fallen back on its last save, and so have steps that were never shared.
	if err := c.ShareWithSteps(paused, paused.Snapshot); err != nil {
		return paused, err
	}
	if err := c.Fleet.ReleaseSandbox(context.Background(), paused.ID); err != nil {
		return paused, err
	}
	c.engine.Checkpoints.Delete(paused.Snapshot)
	c.engine.Checkpoints.RequestCollection()
	return paused, nil
}

// Release gives up a sandbox, if it is paused and this node's.
func (c *Coordinator) Release(ctx context.Context, id string) error {
	record, err := c.engine.Sandboxes.Find(ctx, id)
	if err == nil {
		_, err = c.engine.Sandboxes.Change(ctx, record.Project, id, instance.Change{Paused: c.releaseLocked})
	}
	_, isElsewhere := sandbox.OwnerIn(err)
	if isElsewhere || sandbox.IsGone(err) {
		return nil
	}
	return err
}

// ReleasePaused gives up all of this node's paused sandboxes.
func (c *Coordinator) ReleasePaused(ctx context.Context) error {
	paused, err := c.Records.Sandboxes(ctx, sandbox.Query{State: sandbox.Paused, Node: c.Node()})
	if err != nil {
		return err
	}
	for _, record := range paused {
		if err := c.Release(ctx, record.ID); err != nil {
			return err
		}
	}
	return nil
}

// EndUnrecorded implements lifecycle.Cluster. A fleet's database is only away for a while, so an end
// that can wait does. Any other is recorded once the database is back.
func (c *Coordinator) EndUnrecorded(ended sandbox.Record, cause error) error {
	if ended.State == sandbox.Ended && ended.EndReason.IsFinal() {
		return cause
	}
	ctx := c.engine.Tasks.Context()
	c.engine.Tasks.Go(func() {
		for tasks.Sleep(ctx, time.Second) == nil {
			err := c.recordEnd(ctx, ended)
			if !errdefs.Is(err, errdefs.Stopping) && !errdefs.Is(err, errdefs.Unavailable) {
				return
			}
		}
	})
	return nil
}

// recordEnd writes the record of an end, unless something else has happened to the sandbox since.
func (c *Coordinator) recordEnd(ctx context.Context, ended sandbox.Record) error {
	unlock, err := c.engine.Sandboxes.Lock(ctx, ended.Project, ended.ID)
	if err != nil {
		return err
	}
	defer unlock()
	stored, err := c.Records.SandboxOfAnyProject(ctx, ended.ID)
	if err != nil || stored.State != sandbox.Running || stored.MachineID != ended.MachineID {
		return err
	}
	return c.engine.Sandboxes.Write(stored, ended)
}
