package fleet

import (
	"context"
	"slices"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Reads returns the newest format of snapshots that a node reads.
func (n *Node) Reads(node string) int {
	member, _ := n.view.get(node)
	return member.Profile.Reads()
}

// IsFirstRelease implements Service. Release 0.1.0 is the only build that reports no format of snapshots.
func (n *Node) IsFirstRelease(node string) bool {
	if node == n.Name() { // This node's stored profile may still be that of its last start.
		return false
	}
	member, known := n.view.get(node)
	return known && !member.Lost && member.Profile.Runtime != "" && member.Profile.SnapshotFormat == 0
}

// Format returns the newest format that any of some states has.
func (n *Node) Format(ctx context.Context, of coordinator.States) (int, error) {
	names := slices.Clone(of.Snapshots)
	if of.StepsOf != "" {
		steps, err := n.store.Steps(ctx, of.StepsOf, 0, sandbox.MaxSteps)
		if err != nil {
			return 0, err
		}
		for _, step := range steps {
			names = append(names, step.Snapshot)
		}
	}
	stored, err := n.shared.Format(ctx, names)
	return max(of.Format, stored), err
}

// formatToChooseBy is Format, but looks nothing up while all nodes read the same, as they do between upgrades.
func (n *Node) formatToChooseBy(ctx context.Context, of coordinator.States) (int, error) {
	if !n.view.formatsDiffer() {
		return of.Format, nil
	}
	return n.Format(ctx, of)
}

// checkPinnedNodeReads refuses a sandbox that is pinned to a node which cannot read its snapshots.
func (n *Node) checkPinnedNodeReads(ctx context.Context, node string, need coordinator.Requirements) error {
	if node == "" || node == n.Name() {
		return nil
	}
	format, err := n.formatToChooseBy(ctx, need.States)
	if err != nil {
		return err
	}
	if reads := n.Reads(node); reads < format {
		return errdefs.Field("snapshot", "its state has format %d, and node %s, which has its volumes or its link, reads only up to %d; upgrade that node, and nothing is lost", format, node, reads)
	}
	return nil
}
