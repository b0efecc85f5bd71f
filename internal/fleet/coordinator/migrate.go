package coordinator

import (
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// A migration is a pause, a change of owner and a resume. A sandbox that one has left paused is resumed without being asked.

// strandedAfter is how long a migration may take before another node finishes it.
const strandedAfter = 10 * time.Second

// Migrate runs a sandbox on another node, with its memory, and returns that node. If it fails, the sandbox runs on.
func (c *Coordinator) Migrate(ctx context.Context, record sandbox.Record, why string) (node string, err error) {
	ctx, done, err := c.engine.Tasks.BeginRequest(context.WithoutCancel(ctx))
	if err != nil {
		return "", err
	}
	defer done()
	if err := c.checkCanLeave(ctx, record); err != nil {
		return "", err
	}
	reopen := c.gates.close(ctx, record.ID)
	defer reopen()
	paused, err := c.pauseAndRelease(ctx, record.Project, record.ID, why)
	if err != nil || !paused.IsMigrating() {
		return "", err
	}
	return c.offer(ctx, paused)
}

// checkCanLeave returns why a sandbox must stay, if it must.
func (c *Coordinator) checkCanLeave(ctx context.Context, record sandbox.Record) error {
	if record.IsBuildStep() {
		return errors.New("it is a step of a build")
	}
	if record.GPUs > 0 {
		return sandbox.ErrStaysWithGPUs
	}
	need := requirementsOf(record)
	need.Memory = ThisNode
	nodes, err := c.Fleet.Candidates(ctx, need)
	if err != nil || len(c.others(nodes)) > 0 {
		return err
	}
	if need.HasAffinity() {
		return errors.New("its volumes or its link keep it here")
	}
	need.States = States{}
	nodes, _ = c.Fleet.Candidates(ctx, need) // This only chooses the words.
	if len(c.others(nodes)) > 0 {
		return errors.New("the nodes that have room cannot read the format of its state; upgrade one")
	}
	return errors.New("no other node has room for it")
}

func (c *Coordinator) others(nodes []string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return node == c.Node() })
}

// pauseAndRelease leaves a sandbox paused, and without an owner.
func (c *Coordinator) pauseAndRelease(ctx context.Context, project, id, why string) (sandbox.Record, error) {
	return c.engine.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (sandbox.Record, error) {
			paused, err := c.engine.Lifecycle.PauseLocked(in, sandbox.PauseOptions{Cause: sandbox.Moved, Notice: why})
			if err != nil {
				return sandbox.Record{}, err
			}
			return c.releaseLocked(ctx, paused)
		},
		Paused: c.releaseLocked,
	})
}

// offer has the best node resume a sandbox that was released, and returns that node. If no other node takes it, it comes back.
func (c *Coordinator) offer(ctx context.Context, paused sandbox.Record) (node string, err error) {
	candidates, _ := c.Fleet.Candidates(ctx, requirementsOf(paused)) // Without any, this node is still tried.
	for _, node = range append(c.others(candidates), c.Node()) {
		err = c.peer(node).accept(ctx, paused.Project, paused.ID)
		owner, isElsewhere := sandbox.OwnerIn(err)
		if isElsewhere && owner != node { // A request has come first, and may not have resumed it yet.
			node = owner
			err = c.peer(node).accept(ctx, paused.Project, paused.ID)
		}
		if !sandbox.IsDeclined(err) {
			break
		}
	}
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere {
		return owner, nil
	}
	return node, err
}

// TryMigrateLocked implements monitor.Cluster.
func (c *Coordinator) TryMigrateLocked(in *instance.Instance, why string) bool {
	if c.checkCanLeave(c.engine.Tasks.Context(), in.Record()) != nil {
		return false
	}
	paused, err := c.engine.Lifecycle.PauseLocked(in, sandbox.PauseOptions{Cause: sandbox.Moved, Notice: why})
	if err != nil {
		return false
	}
	c.engine.Tasks.Go(func() { c.handOffBehindGate(paused) })
	return true
}

// FinishMigrations resumes the sandboxes whose migrations have been cut short.
func (c *Coordinator) FinishMigrations(ctx context.Context) error {
	done, err := c.engine.Tasks.Begin()
	if err != nil {
		return nil //nolint:nilerr // The next server does it.
	}
	defer done()
	stranded, err := c.Fleet.SandboxesInTransit(ctx, sandbox.Now().Add(-strandedAfter))
	if err != nil {
		return err
	}
	for _, paused := range stranded {
		nodes, _ := c.Fleet.Candidates(ctx, requirementsOf(paused)) // Without any, it waits for the next round.
		if len(nodes) > 0 {
			c.handOffBehindGate(paused)
		}
	}
	return nil
}

func (c *Coordinator) handOffBehindGate(paused sandbox.Record) {
	reopen := c.gates.close(c.engine.Tasks.Context(), paused.ID)
	defer reopen()
	c.HandOff(paused)
}

// HandOff implements settings.Cluster.
func (c *Coordinator) HandOff(paused sandbox.Record) {
	err := c.handOff(c.engine.Tasks.Context(), paused)
	if err != nil && !errdefs.Is(err, errdefs.Stopping) && !errdefs.Is(err, errdefs.NotFound) {
		c.Log.Warn("a sandbox stays paused in the middle of a move, for now", "id", paused.ID, "error", err)
	}
}

func (c *Coordinator) handOff(ctx context.Context, paused sandbox.Record) error {
	current, err := c.engine.Sandboxes.Change(ctx, paused.Project, paused.ID, instance.Change{Paused: c.releaseLocked})
	if err != nil || current.State == sandbox.Running {
		return err
	}
	_, err = c.offer(ctx, paused)
	return err
}

// pull leaves a sandbox with this node, or with none. It reports whether it has paused the sandbox for that.
func (c *Coordinator) pull(ctx context.Context, project, id string) (isMigrating bool, err error) {
	record, err := c.engine.Sandboxes.Get(ctx, project, id)
	if err != nil || record.State == sandbox.Ended || !record.IsOwnedByOtherThan(c.Node()) {
		return false, err
	}
	record, err = c.peer(record.Node).release(ctx, project, record.ID)
	return record.IsMigrating(), err
}

// GatherForPromotion implements branch.Cluster. The fork goes to the ancestor's node, unless that node cannot read the fork's state.
func (c *Coordinator) GatherForPromotion(ctx context.Context, child, ancestor sandbox.Record) error {
	if ancestor.State != sandbox.Ended && ancestor.IsOwnedByOtherThan(c.Node()) {
		if err := c.pullUnlessItReads(ctx, ancestor, child); err != nil {
			return err
		}
	}
	_, err := c.pull(ctx, child.Project, child.ID)
	if _, hasMoved := sandbox.OwnerIn(err); hasMoved { // That node is not the one to promote.
		return sandbox.ErrMigrating
	}
	return err
}
