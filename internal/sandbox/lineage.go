package sandbox

import (
	"slices"
	"time"
)

// ForkPoint says that a sandbox has all that another had at some moment: the sandbox, or
// an ancestor, was forked from the other then, or has merged its changes.
type ForkPoint struct {
	Parent string `json:"parent"`
	// Snapshot has the parent's files of that moment. It is empty if the parent was promoted, and so has no later moment.
	Snapshot string    `json:"snapshot"`
	At       time.Time `json:"at"`
	// Merged is when the changes were merged. It is zero for a fork.
	Merged time.Time `json:"merged,omitzero"`
}

// MaxLineage is how many generations a sandbox remembers, and again how many merges.
const MaxLineage = 16

// lineageWith keeps the latest fork from each parent, and the latest merge.
func (r *Record) lineageWith(points ...ForkPoint) []ForkPoint {
	all := slices.Concat(r.Lineage, points)
	slices.SortStableFunc(all, func(a, b ForkPoint) int { return b.At.Compare(a.At) })
	var lineage []ForkPoint
	var forkedFrom, mergedFrom []string
	for _, point := range all {
		parents := &mergedFrom
		if point.Merged.IsZero() {
			parents = &forkedFrom
		}
		if len(*parents) >= MaxLineage || slices.Contains(*parents, point.Parent) {
			continue
		}
		*parents = append(*parents, point.Parent)
		lineage = append(lineage, point)
	}
	return lineage
}

// NoteMerge records that the sandbox has taken in the state that source had at a point.
func (r *Record) NoteMerge(source Record, at ForkPoint) {
	var merged []ForkPoint
	for _, point := range append(slices.Clone(source.Lineage), at) {
		if point.Parent == r.ID || point.At.After(at.At) {
			continue
		}
		point.Merged = Now()
		merged = append(merged, point)
	}
	r.Lineage = r.lineageWith(merged...)
}

// ForgetMergesAfter forgets the merges that a return to an earlier state undoes, so that they can be made again.
func (r *Record) ForgetMergesAfter(moment time.Time) {
	r.Lineage = slices.DeleteFunc(slices.Clone(r.Lineage), func(point ForkPoint) bool { return point.Merged.After(moment) })
}

// ForkPointSnapshots names the snapshots of the lineage.
func (r *Record) ForkPointSnapshots() []string {
	var snapshots []string
	for _, point := range r.Lineage {
		snapshots = append(snapshots, point.Snapshot)
	}
	return snapshots
}

// DescendsFrom reports whether the sandbox is a fork of another, or of one of that one's forks.
func (r *Record) DescendsFrom(ancestor Record) bool {
	if r.ParentID == ancestor.ID {
		return true
	}
	_, related := r.pointOf(ancestor.ID)
	return related && ancestor.CreatedAt.Before(r.CreatedAt)
}

func (r *Record) pointOf(parent string) (ForkPoint, bool) {
	for _, point := range r.Lineage {
		if point.Parent == parent {
			return point, true
		}
	}
	return ForkPoint{}, false
}

// includes reports whether the sandbox has all that a point stands for.
func (r *Record) includes(point ForkPoint) bool {
	if point.Parent == r.ID {
		return true
	}
	own, found := r.pointOf(point.Parent)
	return found && !point.At.After(own.At)
}

// CommonPoint returns the last state that two sandboxes both come from.
func CommonPoint(a, b Record) (latest ForkPoint, found bool) {
	consider := func(points []ForkPoint, other *Record) {
		for _, point := range points {
			if point.Snapshot == "" || !other.includes(point) {
				continue
			}
			if !found || point.At.After(latest.At) {
				latest = point
				found = true
			}
		}
	}
	consider(a.Lineage, &b)
	consider(b.Lineage, &a)
	return latest, found
}
