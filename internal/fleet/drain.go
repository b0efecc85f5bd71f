package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"

	"golang.org/x/sync/errgroup"
)

// Drained says what has become of a node's sandboxes, by their ids.
type Drained struct {
	// Moved has the node that each migrated sandbox runs on now.
	Moved map[string]string
	// Stayed has the reason why a sandbox, or a project's volumes, could not be migrated.
	Stayed map[string]string
}

const drainedReason = "its node is being drained"

// Draining reports whether this node takes no more sandboxes.
func (n *Node) Draining() bool { return n.draining.Load() || n.leaving.Load() }

// DrainNode implements Service. Sandboxes take their memory and their volumes along.
func (n *Node) DrainNode(ctx context.Context, name string) (Drained, error) {
	if err := n.checkIsSelf(name); err != nil {
		return Drained{}, err
	}
	if err := n.setDraining(ctx, true); err != nil {
		return Drained{}, err
	}
	return n.migrateAll(ctx)
}

// UndrainNode implements Service.
func (n *Node) UndrainNode(ctx context.Context, name string) error {
	if err := n.checkIsSelf(name); err != nil {
		return err
	}
	return n.setDraining(ctx, false)
}

// Leave drains a node whose server is about to stop. The next start takes sandboxes again.
func (n *Node) Leave(ctx context.Context) (Drained, error) {
	n.leaving.Store(true)
	return n.migrateAll(ctx)
}

// checkIsSelf refuses a call for another node. Front would have forwarded the call if that node were alive.
func (n *Node) checkIsSelf(name string) error {
	if name != n.Name() {
		return errdefs.New(errdefs.NotFound, "there is no node %.70q, or it is lost", name)
	}
	return nil
}

func (n *Node) setDraining(ctx context.Context, draining bool) error {
	if err := n.store.SetDraining(ctx, draining); err != nil {
		return err
	}
	_, err := n.view.refresh(ctx)
	n.draining.Store(draining)
	return err
}

func (n *Node) migrateAll(ctx context.Context) (Drained, error) {
	n.drainMu.Lock()
	defer n.drainMu.Unlock()
	d := &drain{node: n, result: Drained{Moved: make(map[string]string), Stayed: make(map[string]string)}}
	err := d.run(ctx)
	return d.result, err
}

// drain is one attempt to migrate everything off a node.
type drain struct {
	node *Node
	// mu guards result while sandboxes are migrated in parallel.
	mu     sync.Mutex
	result Drained
}

func (d *drain) run(ctx context.Context) error {
	if err := d.node.store.DropPins(ctx); err != nil {
		return err
	}
	if err := d.migrateAllVolumes(ctx); err != nil {
		return err
	}
	// Creates that were under way may add sandboxes, so it goes on until none is left to try.
	hasStayed := func(r sandbox.Record) bool { return d.result.Stayed[r.ID] != "" }
	for ctx.Err() == nil {
		untried := slices.DeleteFunc(d.node.parts.Sandboxes.Running(), hasStayed)
		if len(untried) == 0 {
			break
		}
		d.migrateSandboxes(ctx, untried)
	}
	// Sandboxes whose volumes could not be migrated have been resumed here.
	maps.DeleteFunc(d.result.Moved, func(_, node string) bool { return node == d.node.Name() })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return d.node.parts.Sandboxes.ReleasePaused(ctx)
}

// migrateSandboxes adds each outcome to the result. A sandbox that has ended meanwhile has none.
func (d *drain) migrateSandboxes(ctx context.Context, records []sandbox.Record) {
	var migrations errgroup.Group
	migrations.SetLimit(4)
	for _, record := range records {
		migrations.Go(func() error {
			node, err := d.migrateSandbox(ctx, record)
			d.mu.Lock()
			defer d.mu.Unlock()
			switch {
			case err != nil:
				d.result.Stayed[record.ID] = err.Error()
			case node != "":
				d.result.Moved[record.ID] = node
			}
			return nil
		})
	}
	_ = migrations.Wait() // The failures are in the result.
}

// migrateSandbox returns no node and no error if the drain has been cancelled, or the sandbox no longer runs.
func (d *drain) migrateSandbox(ctx context.Context, record sandbox.Record) (node string, err error) {
	if ctx.Err() != nil {
		return "", nil //nolint:nilerr // run reports the cancellation once.
	}
	node, err = d.node.parts.Sandboxes.Migrate(ctx, record, drainedReason)
	switch {
	case errdefs.Is(err, errdefs.NotFound), errdefs.Is(err, errdefs.SandboxEnded):
		return "", nil
	case err != nil:
		return "", err
	case node == d.node.Name():
		return "", errors.New("no other node has taken it")
	}
	return node, nil
}
