package coordinator

import (
	"context"
	"errors"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/instance"
)

// A project's volumes are on one node, and so is each of its links. The sandboxes that use them have an affinity to that node.

// VolumesKey names the request gate of a project's volumes, for EnterGate and MigrateTogether.
func VolumesKey(project string) string {
	return "volumes " + project
}

// EnterGate counts a request for something that MigrateTogether can move. It waits while that moves.
func (c *Coordinator) EnterGate(ctx context.Context, key string) (leave func(), err error) {
	return c.gates.enter(ctx, key)
}

// CheckAffinity implements settings.Cluster.
func (c *Coordinator) CheckAffinity(ctx context.Context, record sandbox.Record) error {
	need := requirementsOf(record)
	if !need.HasAffinity() {
		return nil
	}
	node, err := c.Fleet.PinnedNode(ctx, need)
	if err != nil {
		return err
	}
	if node != "" && node != c.Node() {
		return sandbox.Decline(sandbox.ErrMigrating)
	}
	return nil
}

// HoldAffinity implements lifecycle.Cluster.
func (c *Coordinator) HoldAffinity(ctx context.Context, record sandbox.Record) (release func(), err error) {
	if !record.HasVolumes() {
		return c.checkWhileHeld(ctx, record, func() {})
	}
	leave, err := c.gates.enter(ctx, VolumesKey(record.Project))
	if err != nil {
		return nil, err
	}
	return c.checkWhileHeld(ctx, record, leave)
}

// TryHoldAffinity implements lifecycle.Cluster. The volumes' migration may need the sandbox's lock, so it must not be waited for under that lock.
func (c *Coordinator) TryHoldAffinity(ctx context.Context, record sandbox.Record) (release func(), err error) {
	if !record.HasVolumes() {
		return c.checkWhileHeld(ctx, record, func() {})
	}
	key := VolumesKey(record.Project)
	leave, isOpen := c.gates.tryEnter(key)
	if !isOpen {
		return nil, &instance.Retry{After: func(ctx context.Context) error { return c.gates.awaitOpen(ctx, key) }}
	}
	return c.checkWhileHeld(ctx, record, leave)
}

func (c *Coordinator) checkWhileHeld(ctx context.Context, record sandbox.Record, release func()) (func(), error) {
	if err := c.CheckAffinity(ctx, record); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// PullToVolumes implements settings.Cluster.
func (c *Coordinator) PullToVolumes(ctx context.Context, project, id string, wanted []sandbox.Mount) error {
	record, err := c.engine.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return err
	}
	record.Mounts, err = sandbox.ResolveMounts(ctx, c.engine.Attachments.Volumes, project, wanted, record.Mounts)
	if err != nil {
		return err
	}
	if err := c.CheckAffinity(ctx, record); err != nil {
		return err
	}
	isMigrating, err := c.pull(ctx, project, record.ID)
	if err != nil || !isMigrating {
		return err
	}
	_, err = c.engine.Lifecycle.ResumeIfMigrating(ctx, project, record.ID, admission.Wait)
	return err
}

// MigrateTogether closes a gate and pauses some sandboxes, has between move what keeps them on this node, and resumes them.
// It returns the node of each sandbox. Those that it has paused are resumed also after an error.
func (c *Coordinator) MigrateTogether(ctx context.Context, key string, which func(sandbox.Record) bool, why string, between func() error) (nodes map[string]string, err error) {
	ctx, done, err := c.engine.Tasks.BeginRequest(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	defer done()
	migration := jointMigration{coordinator: c, which: which, why: why}
	defer migration.reopenGates()

	reopen := c.gates.close(ctx, key)
	err = migration.pauseAll(ctx, key)
	if err == nil {
		err = between()
	}
	reopen()

	nodes = make(map[string]string)
	for _, record := range migration.paused {
		node, offerErr := c.offer(ctx, record)
		nodes[record.ID] = node
		if err == nil {
			err = offerErr
		}
	}
	return nodes, err
}

// jointMigration is the sandboxes' part of one MigrateTogether.
type jointMigration struct {
	coordinator *Coordinator
	which       func(sandbox.Record) bool
	why         string

	paused  []sandbox.Record
	reopens []func()
}

func (m *jointMigration) pauseAll(ctx context.Context, closedGate string) error {
	c := m.coordinator
	if c.gates.inFlight(closedGate) > 0 {
		return errors.New("requests are using them")
	}
	for {
		running := c.engine.Sandboxes.Running()
		i := slices.IndexFunc(running, m.which)
		if i < 0 {
			return nil
		}
		m.reopens = append(m.reopens, c.gates.close(ctx, running[i].ID))
		paused, err := c.pauseAndRelease(ctx, running[i].Project, running[i].ID, m.why)
		if sandbox.IsGone(err) {
			continue
		}
		if err != nil {
			return err
		}
		m.paused = append(m.paused, paused)
	}
}

func (m *jointMigration) reopenGates() {
	for _, reopen := range m.reopens {
		reopen()
	}
}
