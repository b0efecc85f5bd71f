package fleet

import (
	"context"
	"errors"
)

// Leads reports whether this node does the leader's work.
func (n *Node) Leads() bool { return n.leading.Load() && n.holds() }

func (n *Node) setLeading(ctx context.Context, leading bool) error {
	n.term.Lock()
	defer n.term.Unlock()
	if leading == n.leading.Load() || (leading && n.ctx.Err() != nil) {
		return nil
	}
	var err error
	for i := 0; leading && err == nil && i < len(n.parts.Duties); i++ {
		err = n.parts.Duties[i].Begin(ctx)
	}
	if leading = leading && err == nil; !leading {
		for _, duty := range n.parts.Duties {
			duty.End()
		}
	}
	n.leading.Store(leading)
	n.SetLeading(leading)
	return err
}

func (n *Node) tend(ctx context.Context) error {
	if !n.holds() {
		return nil
	}
	err := n.parts.Sandboxes.FinishMoves(ctx)
	if n.Leads() {
		err = errors.Join(err, n.FreeLost(ctx), n.parts.Sandboxes.FinishGroups(ctx))
	}
	return err
}
