package fsdiff

import (
	"context"
	"slices"
	"strings"

	"ramet/internal/sys/errdefs"

	"golang.org/x/sys/unix"
)

// Conflict is a path that cannot be merged.
type Conflict struct{ Path, Reason string }

const maxMergedText = 64 << 20

// Merge plans to bring into target what source has changed since base. It also returns the paths that cannot be merged.
func Merge(ctx context.Context, base, source, target *Tree, filter Filter) (*Plan, []Conflict, error) {
	theirs, err := Diff(ctx, base, source, filter)
	if err != nil {
		return nil, nil, err
	}
	if !Related(base, target) {
		return nil, nil, errUnrelated
	}
	m := merger{base: base, source: source, plan: newPlan(target)}
	var conflicts []Conflict
	for _, c := range theirs {
		reason, err := m.add(ctx, c)
		if err != nil {
			return nil, nil, err
		}
		if reason != "" {
			conflicts = append(conflicts, Conflict{Path: c.Path, Reason: reason})
		}
	}
	blocked, err := m.plan.dropBlockedRemovals(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range blocked {
		// Removing only the files that a filter selects leaves the others, and their directory.
		if c.New != nil || filter.selectsAll() {
			conflicts = append(conflicts, Conflict{Path: c.Path, Reason: "the source has removed this directory, and the target has files in it"})
		}
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
	return m.plan, conflicts, nil
}

// merger adds the source's changes to a plan for the target, one at a time.
type merger struct {
	base, source *Tree
	plan         *Plan
	// textBytes is the memory that the files take whose lines have been merged.
	textBytes int64
}

// add plans one change of the source, or returns the reason for a conflict.
func (m *merger) add(ctx context.Context, c Change) (reason string, err error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	ours, err := m.plan.target.Lookup(c.Path)
	if err != nil {
		return "", err
	}
	merged, reason, err := mergeNode(ctx, c.Old, c.New, ours)
	if err != nil || reason != "" || merged == ours {
		return reason, err
	}
	if merged != nil && merged.inMemory {
		m.textBytes += merged.Size
	}
	if m.textBytes > maxMergedText {
		return "", errdefs.New(errdefs.TooLarge, "the files that both have changed take more than %d MiB; merge fewer paths at a time", maxMergedText>>20)
	}
	possible, err := m.plan.set(c.Path, merged, m.addedDir)
	if err != nil || possible {
		return "", err
	}
	return "the target has removed or replaced its directory", nil
}

// addedDir returns a directory that the source has added, and that the filter may have left out.
// It returns nil for a directory that the base had, so that one which the target has removed stays removed.
func (m *merger) addedDir(name string) (*Node, error) {
	before, err := m.base.Lookup(name)
	if err != nil || before.IsDir() {
		return nil, err
	}
	return m.source.Lookup(name)
}

// mergeNode returns ours itself if that is to stay, or the reason for a conflict.
func mergeNode(ctx context.Context, base, theirs, ours *Node) (merged *Node, reason string, err error) {
	if agreed, err := same(ctx, theirs, ours); agreed || err != nil {
		return ours, "", err
	}
	if theirs != nil && !slices.Contains([]uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFIFO}, theirs.Type()) {
		return nil, "a special file cannot be merged", nil
	}
	if theirs.IsDir() && theirs.Target == tooDeep {
		return nil, "it " + tooDeep, nil
	}
	if untouched, err := same(ctx, base, ours); untouched || err != nil {
		return theirs, "", err
	}
	switch {
	case base == nil:
		return nil, "both have added it, differently", nil
	case theirs == nil:
		return nil, "the source has removed it, and the target has changed it", nil
	case ours == nil:
		return nil, "the target has removed it, and the source has changed it", nil
	case base.Type() != theirs.Type() || base.Type() != ours.Type() || base.Type() == unix.S_IFLNK:
		return nil, "both have changed it", nil
	}
	node := *ours
	var modeOK, uidOK, gidOK, xattrsOK bool
	node.Mode, modeOK = pick(base.Mode, theirs.Mode, ours.Mode)
	node.UID, uidOK = pick(base.UID, theirs.UID, ours.UID)
	node.GID, gidOK = pick(base.GID, theirs.GID, ours.GID)
	node.Xattrs, xattrsOK = pick(base.Xattrs, theirs.Xattrs, ours.Xattrs)
	if !modeOK || !uidOK || !gidOK || !xattrsOK {
		return nil, "both have changed its mode, owner or attributes", nil
	}
	return mergeData(ctx, base, theirs, &node)
}

// pick merges one value. It returns false if both sides have changed the value, differently.
func pick[Value comparable](base, theirs, ours Value) (Value, bool) {
	if ours == base {
		return theirs, true
	}
	return ours, theirs == base || theirs == ours
}

func mergeData(ctx context.Context, base, theirs, ours *Node) (*Node, string, error) {
	for _, other := range []*Node{base, ours} {
		if nothingNew, err := sameData(ctx, theirs, other); nothingNew || err != nil {
			return ours, "", err
		}
	}
	if untouched, err := sameData(ctx, base, ours); untouched || err != nil {
		ours.Size = theirs.Size
		ours.runs = theirs.runs
		return ours, "", err
	}
	var texts [3]string
	for i, node := range []*Node{base, theirs, ours} {
		text, isText, err := node.text()
		if !isText {
			return nil, "both have changed it, and it is not text of up to 1 MiB", err
		}
		texts[i] = text
	}
	merged, ok := mergeLines(texts[0], texts[1], texts[2])
	if !ok {
		return nil, "both have changed the same lines", nil
	}
	return NewFile(ours.Inode, []byte(merged)), "", nil
}
