package test

import (
	"fmt"
	"maps"
	"path"
	"strings"

	ramet "ramet/sdk/go"
)

// What a diff and a merge must give follows from surveys of the host's directories.

// The first two digits of a mode.
const (
	directoryType = "04"
	symlinkType   = "12"
	socketType    = "14"
)

// contents leaves out what a diff does not show.
func (s diskSurvey) contents() map[string]fileContent {
	contents := make(map[string]fileContent)
	for name, facts := range s {
		if !strings.HasPrefix(facts.Mode, socketType) {
			contents[name] = facts.fileContent
		}
	}
	return contents
}

func (s diskSurvey) hasLargeXattrs() bool {
	for _, facts := range s {
		if facts.XattrBytes > 16<<10 {
			return true
		}
	}
	return false
}

func (c fileContent) brief() string {
	if c.Mode == "" {
		return "nothing"
	}
	return fmt.Sprintf("%s %d:%d %d", c.Mode[2:], c.UID, c.GID, c.Size)
}

func briefState(state *ramet.FileState) string {
	if state == nil {
		return "nothing"
	}
	return fmt.Sprintf("%s %d:%d %d", state.Mode, state.UID, state.GID, state.Size)
}

func (s *testServer) checkDiff(from, to diskState) {
	s.t.Helper()
	before, after := from.files.contents(), to.files.contents()
	want := make(map[string]string)
	for _, name := range differingKeys(before, after) {
		want[diskRoot+name] = before[name].brief() + " to " + after[name].brief()
	}
	diff, err := s.Diff(bounded(s.t), from.ref, to.ref, ramet.DiffOptions{NoPatches: true})
	must(s.t, err)
	got := make(map[string]string)
	for _, change := range diff.Changes {
		got[change.Path] = briefState(change.Old) + " to " + briefState(change.New)
	}
	sameEntries(s.t, "the diff", got, want)
	equal(s.t, len(diff.Changes), len(want))
}

// mergedValue is false if both sides have changed it, differently.
func mergedValue[Value comparable](base, theirs, ours Value) (Value, bool) {
	if ours == base {
		return theirs, true
	}
	return ours, theirs == base || theirs == ours
}

// mergedFile is for files that are not text. One that is missing is the zero value.
func mergedFile(base, theirs, ours fileContent) (merged fileContent, possible bool) {
	if merged, possible = mergedValue(base, theirs, ours); possible {
		return merged, true
	}
	if base.Mode == "" || strings.HasPrefix(base.Mode, symlinkType) {
		return merged, false
	}
	if !strings.HasPrefix(theirs.Mode, base.Mode[:2]) || !strings.HasPrefix(ours.Mode, base.Mode[:2]) {
		return merged, false
	}
	var agree [6]bool
	merged.Mode, agree[0] = mergedValue(base.Mode, theirs.Mode, ours.Mode)
	merged.UID, agree[1] = mergedValue(base.UID, theirs.UID, ours.UID)
	merged.GID, agree[2] = mergedValue(base.GID, theirs.GID, ours.GID)
	merged.Size, agree[3] = mergedValue(base.Size, theirs.Size, ours.Size)
	merged.Data, agree[4] = mergedValue(base.Data, theirs.Data, ours.Data)
	merged.Xattrs, agree[5] = mergedValue(base.Xattrs, theirs.Xattrs, ours.Xattrs)
	return merged, agree == [6]bool{true, true, true, true, true, true}
}

// mergedFiles returns ours if there is a conflict.
func mergedFiles(base, theirs, ours map[string]fileContent) (map[string]fileContent, bool) {
	merged := maps.Clone(ours)
	for _, name := range differingKeys(base, theirs) {
		file, possible := mergedFile(base[name], theirs[name], ours[name])
		if !possible {
			return ours, false
		}
		merged[name] = file
		if file.Mode == "" {
			delete(merged, name)
		}
	}
	for name := range merged {
		parent := strings.TrimSuffix(path.Dir("/"+name), "/")
		if !strings.HasPrefix(merged[parent].Mode, directoryType) {
			return ours, false
		}
	}
	return merged, true
}

// checkMerge leaves the twin's sandbox ahead of its host.
func (w *twin) checkMerge(base, source diskState, options ramet.MergeOptions) (merged bool) {
	w.t.Helper()
	ours := surveyOf(w.t, w.host).contents()
	want, possible := mergedFiles(base.files.contents(), source.files.contents(), ours)
	merge, err := w.sandbox.Merge(bounded(w.t), source.ref, options)
	if ramet.Is(err, ramet.TooLarge) && (base.files.hasLargeXattrs() || source.files.hasLargeXattrs()) { // One file's must fit in a request to the agent.
		sameEntries(w.t, "the files after a refused merge", surveyOf(w.t, w.box).contents(), ours)
		return false
	}
	must(w.t, err)
	if merge.Merged != possible {
		w.t.Fatalf("merged is %t, with the conflicts %v", merge.Merged, merge.Conflicts)
	}
	sameEntries(w.t, "the merged files", surveyOf(w.t, w.box).contents(), want)
	return possible
}
