package sandbox

import (
	"slices"
	"time"
)

// ForkPoint says that a sandbox has all that another had at some moment: it, or
// an ancestor, was forked from that one then, or has taken in its changes.
type ForkPoint struct {
	Parent string `json:"parent"`
	// Snapshot has the parent's files of that moment. It is empty if the parent was promoted, and so has no later moment.
	Snapshot string    `json:"snapshot"`
	At       time.Time `json:"at"`
	// Merged is when they were taken in. It is zero for a fork.
	Merged time.Time `json:"merged,omitzero"`
}

// MaxLineage is how many generations a sandbox remembers, and again how many merges.
const MaxLineage = 16

// lineageWith keeps the latest fork from each parent, and the latest merge.
func (r *Record) lineageWith(points ...ForkPoint) (lineage []ForkPoint) {
	all := slices.Concat(r.Lineage, points)
	slices.SortStableFunc(all, func(a, b ForkPoint) int { return b.At.Compare(a.At) })
	parents := map[bool][]string{} // by whether it was a fork
	for _, point := range all {
		if forked := point.Merged.IsZero(); len(parents[forked]) < MaxLineage && !slices.Contains(parents[forked], point.Parent) {
			lineage, parents[forked] = append(lineage, point), append(parents[forked], point.Parent)
		}
	}
	return lineage
}

// absorb notes that r has taken in the state that source had at a point.
func (r *Record) absorb(source Record, point ForkPoint) {
	var points []ForkPoint
	for _, p := range append(slices.Clone(source.Lineage), point) {
		if p.Merged = now(); p.Parent != r.ID && !p.At.After(point.At) {
			points = append(points, p)
		}
	}
	r.Lineage = r.lineageWith(points...)
}

// goBackTo forgets the merges that a return to an earlier state undoes, so that they can be made again.
func (r *Record) goBackTo(moment time.Time) {
	r.Lineage = slices.DeleteFunc(slices.Clone(r.Lineage), func(point ForkPoint) bool { return point.Merged.After(moment) })
}

func (r *Record) pointOf(parent string) (ForkPoint, bool) {
	i := slices.IndexFunc(r.Lineage, func(point ForkPoint) bool { return point.Parent == parent })
	if i < 0 {
		return ForkPoint{}, false
	}
	return r.Lineage[i], true
}

// commonPoint returns the last state that two sandboxes both come from.
func commonPoint(a, b Record) (latest ForkPoint, found bool) {
	for _, pair := range [][2]*Record{{&a, &b}, {&b, &a}} {
		for _, point := range pair[0].Lineage {
			other, shared := pair[1].pointOf(point.Parent)
			both := point.Parent == pair[1].ID || (shared && !point.At.After(other.At))
			if both && point.Snapshot != "" && (!found || point.At.After(latest.At)) {
				latest, found = point, true
			}
		}
	}
	return latest, found
}
