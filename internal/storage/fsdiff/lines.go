package fsdiff

import (
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// lineEdits returns the edits that turn before into after. The library gives up
// after about a hundred lines that differ, so it is given only the stretches
// between lines that occur once on each side.
func lineEdits(before, after string) (edits []udiff.Edit) {
	var done anchor
	for _, next := range append(anchors(before, after), anchor{len(before), len(after)}) {
		old := before[done.before:next.before]
		changed := after[done.after:next.after]
		if old != changed {
			for _, edit := range udiff.Lines(old, changed) {
				edits = append(edits, udiff.Edit{Start: done.before + edit.Start, End: done.before + edit.End, New: edit.New})
			}
		}
		done = next
	}
	return edits
}

// anchor is where one line begins on each side.
type anchor struct{ before, after int }

// anchors returns the longest sequence of unique lines that is in the same order on both sides, as patience diff does.
func anchors(before, after string) []anchor {
	inBefore := uniqueLines(before)
	inAfter := uniqueLines(after)
	type link struct {
		anchor
		previous *link
	}
	var ends []*link // of the best sequence of each length
	for line := range strings.Lines(before) {
		at, found := inAfter[line]
		if !found || at < 0 || inBefore[line] < 0 {
			continue
		}
		l := &link{anchor: anchor{inBefore[line], at}}
		length := sort.Search(len(ends), func(i int) bool { return ends[i].after > at })
		if length > 0 {
			l.previous = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, nil)
		}
		ends[length] = l
	}
	sequence := make([]anchor, len(ends))
	for i := len(ends) - 1; i >= 0; i-- {
		sequence[i] = ends[i].anchor
		if i > 0 {
			ends[i-1] = ends[i].previous
		}
	}
	return sequence
}

// uniqueLines returns each line's offset, or -1 for one that is repeated.
func uniqueLines(text string) map[string]int {
	offsets := make(map[string]int)
	offset := 0
	for line := range strings.Lines(text) {
		if _, repeated := offsets[line]; repeated {
			offsets[line] = -1
		} else {
			offsets[line] = offset
		}
		offset += len(line)
	}
	return offsets
}

// mergeLines, like git, takes edits that differ and touch each other for a conflict.
func mergeLines(base, theirs, ours string) (string, bool) {
	edits := append(lineEdits(base, theirs), lineEdits(base, ours)...)
	udiff.SortEdits(edits)
	edits = slices.Compact(edits)
	for i := 1; i < len(edits); i++ {
		if edits[i].Start <= edits[i-1].End {
			return "", false
		}
	}
	merged, err := udiff.Apply(base, edits)
	return merged, err == nil
}
