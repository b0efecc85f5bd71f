package sandbox

import (
	"slices"
	"time"
)

// ForkPoint is where a sandbox, or an ancestor of it, left its parent.
type ForkPoint struct {
	Parent string `json:"parent"`
	// Snapshot has the parent's files of that moment.
	Snapshot string    `json:"snapshot"`
	At       time.Time `json:"at"`
}

// MaxLineage is how many generations back two sandboxes are known to be related.
const MaxLineage = 16

func (r *Record) lineageWith(point ForkPoint) []ForkPoint {
	return append(slices.Clone(r.Lineage[max(0, len(r.Lineage)-MaxLineage+1):]), point)
}

// leftAt returns where a sandbox left an ancestor.
func (r *Record) leftAt(ancestor string) (ForkPoint, bool) {
	i := slices.IndexFunc(r.Lineage, func(point ForkPoint) bool { return point.Parent == ancestor })
	if i < 0 {
		return ForkPoint{}, false
	}
	return r.Lineage[i], true
}

// commonPoint returns the last state that two sandboxes both come from.
func commonPoint(a, b Record) (ForkPoint, bool) {
	if point, ok := b.leftAt(a.ID); ok {
		return point, true
	}
	for _, point := range slices.Backward(a.Lineage) {
		other, shared := b.leftAt(point.Parent)
		if shared && other.At.Before(point.At) {
			return other, true
		} else if shared || point.Parent == b.ID {
			return point, true
		}
	}
	return ForkPoint{}, false
}
