package coordinator

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

// lend shares a state that no record will name, and returns its name. The fleet keeps it for a while.
// reads is the newest format that the borrower reads.
func (c *Coordinator) lend(state snapshots.Captured, content sandbox.Content, reads int) (string, error) {
	name := c.IDs.NewSnapshot()
	if err := c.engine.Checkpoints.PutTemporary(name, state.Saved, content); err != nil {
		return "", err
	}
	defer c.engine.Checkpoints.Delete(name)
	if err := c.checkBorrower(name, reads); err != nil {
		return "", err
	}
	return name, c.Share(state.Record, name)
}

// checkBorrower refuses to lend a stored snapshot to a node that reads only up to an older format.
func (c *Coordinator) checkBorrower(name string, reads int) error {
	format, err := c.Fleet.Format(context.Background(), States{Snapshots: []string{name}})
	if err != nil || format <= reads {
		return err
	}
	return errdefs.New(errdefs.BadSnapshot,
		"the state has format %d, and the node that serves this request reads only up to %d; upgrade that, or send the request to node %s", format, reads, c.Node())
}

// borrow loads what another node has lent.
func (c *Coordinator) borrow(name string, content sandbox.Content) (sandbox.Snapshot, error) {
	defer c.engine.Checkpoints.Delete(name)
	return c.engine.Checkpoints.Load(name, content)
}
