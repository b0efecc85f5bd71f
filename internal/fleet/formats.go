package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// A node that reads only the first format of snapshots knows nothing of formats, and may yet be the one that chooses a node.
// It does compare a bundle's CPU features with each node's. So both also list the later formats among those, as marks.
const markPrefix = "snapshot_format_"

// WithFormatMarks returns some CPU features, and a mark for each format after the first, up to one.
func WithFormatMarks(features []string, format int) []string {
	features = slices.Clone(features)
	for each := 2; each <= format; each++ {
		features = append(features, fmt.Sprint(markPrefix, each))
	}
	return features
}

// WithoutFormatMarks leaves the real CPU features.
func WithoutFormatMarks(features []string) []string {
	return slices.DeleteFunc(slices.Clone(features), func(name string) bool { return strings.HasPrefix(name, markPrefix) })
}

// Reads returns the newest format of snapshots that the node reads.
func (p *Profile) Reads() int { return max(p.SnapshotFormat, 1) }

// Reads implements sandbox.Fleet.
func (n *Node) Reads(node string) int {
	m, _ := n.view.get(node)
	return m.Profile.Reads()
}

// Format implements sandbox.Fleet.
func (n *Node) Format(ctx context.Context, of sandbox.States) (int, error) {
	names := slices.Clone(of.Snapshots)
	if of.StepsOf != "" {
		steps, err := n.Steps(ctx, of.StepsOf, 0, sandbox.MaxSteps)
		if err != nil {
			return 0, err
		}
		for _, step := range steps {
			names = append(names, step.Snapshot)
		}
	}
	stored, err := n.depot.Format(ctx, names)
	return max(of.Format, stored), err
}

// formatToChooseBy is Format, but looks nothing up while all nodes read the same, as they do between upgrades.
func (n *Node) formatToChooseBy(ctx context.Context, of sandbox.States) (int, error) {
	if !n.view.readsDiffer() {
		return of.Format, nil
	}
	return n.Format(ctx, of)
}

func (v *view) readsDiffer() bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for i := range v.members {
		if v.members[i].Profile.Reads() != v.members[0].Profile.Reads() {
			return true
		}
	}
	return false
}

// checkHomeReads refuses a need that is tied to a node which cannot read its snapshots.
func (n *Node) checkHomeReads(ctx context.Context, home string, need sandbox.Need) error {
	if home == "" || home == n.Name() {
		return nil
	}
	format, err := n.formatToChooseBy(ctx, need.States)
	if err != nil {
		return err
	}
	if reads := n.Reads(home); reads < format {
		return errdefs.Field("snapshot", "its state has format %d, and node %s, which has its volumes or its link, reads only up to %d; upgrade that node, and nothing is lost", format, home, reads)
	}
	return nil
}

var errUnreadable = errdefs.Field("snapshot", "it has a newer format than any node of the fleet can read; upgrade one, and nothing is lost")
