package coordinator

import (
	"context"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sys/errdefs"
)

// isOlder reports whether a node cannot read all the snapshots that this one can.
func (c *Coordinator) isOlder(node string) bool {
	return node != "" && node != c.Node() && c.Fleet.Reads(node) < c.Fleet.Reads(c.Node())
}

// newestFormat returns the newest format that some of a project's states may have.
func (c *Coordinator) newestFormat(ctx context.Context, project string, refs ...sandbox.Ref) (newest int, err error) {
	for _, ref := range refs {
		states, err := c.statesOfRef(ctx, project, ref)
		if err != nil {
			return 0, err
		}
		format, err := c.Fleet.Format(ctx, states)
		if err != nil {
			return 0, err
		}
		newest = max(newest, format)
	}
	return newest, nil
}

func (c *Coordinator) statesOfRef(ctx context.Context, project string, ref sandbox.Ref) (States, error) {
	switch {
	case ref.Snapshot != "":
		named, err := c.Records.Snapshot(ctx, project, ref.Snapshot)
		return States{Snapshots: []string{named.ID}}, err
	case ref.Sandbox != "":
		record, err := c.engine.Sandboxes.Get(ctx, project, ref.Sandbox)
		return statesOf(record, c.Fleet.Reads(record.Node)), err
	}
	return States{}, nil
}

// ReaderFor returns the node that is to serve a request which takes other states into a sandbox. That is the node
// that Locate has found, unless it cannot read those states and the sandbox can migrate to a node that can.
// It changes nothing, since the request is yet to be checked.
func (c *Coordinator) ReaderFor(ctx context.Context, located, project, id string, takes func() []sandbox.Ref) string {
	if !c.isOlder(located) {
		return located
	}
	// After any error the located node answers, and says what is wrong.
	format, err := c.newestFormat(ctx, project, takes()...)
	if err != nil || format <= c.Fleet.Reads(located) {
		return located
	}
	record, err := c.engine.Sandboxes.Get(ctx, project, id)
	if err != nil || record.GPUs > 0 {
		return located
	}
	need := requirementsOf(record)
	need.Format = format
	nodes, err := c.Fleet.Candidates(ctx, need)
	if err != nil || len(nodes) == 0 {
		return located
	}
	if slices.Contains(nodes, c.Node()) {
		return c.Node()
	}
	return nodes[0]
}

// PullFromOlderNode implements branch.Cluster, for a request that ReaderFor has kept from the sandbox's node.
func (c *Coordinator) PullFromOlderNode(ctx context.Context, project, id string) error {
	record, err := c.engine.Sandboxes.Get(ctx, project, id)
	if err != nil || !c.isOlder(record.Node) {
		return err
	}
	if _, err := c.pull(ctx, project, record.ID); err != nil {
		return err
	}
	_, err = c.engine.Lifecycle.ResumeIfMigrating(ctx, project, record.ID, admission.Wait)
	return err
}

// pullUnlessItReads is for an ancestor on another node. If that node can read the fork, it returns a
// sandbox.OwnedElsewhere error. Otherwise it leaves the ancestor paused and without an owner.
func (c *Coordinator) pullUnlessItReads(ctx context.Context, ancestor, child sandbox.Record) error {
	if !c.isOlder(ancestor.Node) {
		return sandbox.OwnedElsewhere{Node: ancestor.Node}
	}
	format, err := c.newestFormat(ctx, child.Project, sandbox.Ref{Sandbox: child.ID})
	if err != nil {
		return err
	}
	if format <= c.Fleet.Reads(ancestor.Node) {
		return sandbox.OwnedElsewhere{Node: ancestor.Node}
	}
	if requirementsOf(ancestor).HasAffinity() {
		return errdefs.New(errdefs.Conflict,
			"the volumes or the link of sandbox %s keep it on node %s, which cannot read the fork's state; upgrade that node", ancestor.ID, ancestor.Node)
	}
	_, err = c.pull(ctx, ancestor.Project, ancestor.ID)
	return err
}
