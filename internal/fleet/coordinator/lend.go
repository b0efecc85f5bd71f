package coordinator

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

// lender passes states between nodes by way of the bucket.
type lender struct {
	local *Coordinator
}

// lend shares a state that no record will name, and returns its name. The fleet keeps it for a while.
// reads is the newest format that the borrower reads.
func (l lender) lend(state snapshots.Captured, content sandbox.Content, reads int) (string, error) {
	name := l.local.IDs.NewSnapshot()
	if err := l.local.engine.Checkpoints.PutTemporary(name, state.Saved, content); err != nil {
		return "", err
	}
	defer l.local.engine.Checkpoints.Delete(name)
	if err := l.checkBorrower(name, reads); err != nil {
		return "", err
	}
	return name, l.local.Share(state.Record, name)
}

// checkBorrower refuses to lend a stored snapshot to a node that reads only up to an older format.
func (l lender) checkBorrower(name string, reads int) error {
	format, err := l.local.Fleet.Format(context.Background(), States{Snapshots: []string{name}})
	if err != nil || format <= reads {
		return err
	}
	return errdefs.New(errdefs.BadSnapshot,
		"the state has format %d, and the node that serves this request reads only up to %d; upgrade that, or send the request to node %s", format, reads, l.local.Node())
}

// borrow loads what another node has lent.
func (l lender) borrow(name string, content sandbox.Content) (sandbox.Snapshot, error) {
	defer l.local.engine.Checkpoints.Delete(name)
	return l.local.engine.Checkpoints.Load(name, content)
}
