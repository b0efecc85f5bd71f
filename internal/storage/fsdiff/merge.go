package fsdiff

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"ramet/internal/sys/errdefs"

	"golang.org/x/sys/unix"
)

// Conflict is a path that cannot be merged.
type Conflict struct{ Path, Reason string }

const maxMergedText = 64 << 20

// Merge plans to bring into target what source has changed since base.
func Merge(ctx context.Context, base, source, target *Tree, filter Filter) (*Plan, []Conflict, error) {
	theirs, err := Diff(ctx, base, source, filter)
	if err != nil {
		return nil, nil, err
	}
	if !Related(base, target) {
		return nil, nil, errUnrelated
	}
	// The filter may have left out a directory that the source added. One that the target removed stays so.
	newDir := func(name string) (*Node, error) {
		if before, err := base.Lookup(name); err != nil || before.IsDir() {
			return nil, err
		}
		return source.Lookup(name)
	}
	plan := newPlan(target)
	var conflicts []Conflict
	var mergedText int64
	for _, c := range theirs {
		ours, err := target.Lookup(c.Path)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, nil, err
		}
		merged, reason, err := mergeNode(ctx, c.Old, c.New, ours)
		if merged != nil && merged.inMemory {
			if mergedText += merged.Size; mergedText > maxMergedText {
				return nil, nil, errdefs.New(errdefs.TooLarge, "the files that both have changed take more than %d MiB; merge fewer paths at a time", maxMergedText>>20)
			}
		}
		if possible := false; err == nil && reason == "" && merged != ours {
			if possible, err = plan.set(c.Path, merged, newDir); !possible {
				reason = "the target has removed or replaced its directory"
			}
		}
		if err != nil {
			return nil, nil, err
		}
		if reason != "" {
			conflicts = append(conflicts, Conflict{c.Path, reason})
		}
	}
	blocked, err := plan.blocked(ctx)
	for _, c := range blocked {
		// Removing only the files that a filter selects leaves the others, and their directory.
		if c.New != nil || len(filter.Paths)+len(filter.Excluded) == 0 {
			conflicts = append(conflicts, Conflict{c.Path, "the source has removed this directory, and the target has files in it"})
		}
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
	return plan, conflicts, err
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
		ours.Size, ours.runs = theirs.Size, theirs.runs
		return ours, "", err
	}
	var texts [3]string
	for i, node := range []*Node{base, theirs, ours} {
		text, isText, err := node.text()
		if texts[i] = text; !isText {
			return nil, "both have changed it, and it is not text of up to 1 MiB", err
		}
	}
	merged, ok := mergeLines(texts[0], texts[1], texts[2])
	if !ok {
		return nil, "both have changed the same lines", nil
	}
	return NewFile(ours.Inode, []byte(merged)), "", nil
}
