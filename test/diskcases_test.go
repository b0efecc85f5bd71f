package test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// caseResults has for each case of testdata/disk/cases.py what each step gave, and what its files were then.
type caseResults map[string]map[string]string

// add counts a case's times as a case of their own, so that a known difference in them hides no other.
func (all caseResults) add(name string, step int, what, fact string) {
	if strings.HasPrefix(what, "new times") {
		name += " (times)"
	}
	if all[name] == nil {
		all[name] = make(map[string]string)
	}
	all[name][fmt.Sprintf("step %d, %s", step, what)] = fact
}

func takeStep(number int) string { return fmt.Sprintf("cases.take_step(%d, evaluate)", number) }

// runCases takes all cases through their steps together, so that one save serves them all. The first step only makes files.
func runCases(t *testing.T, d driver, first, last int) caseResults {
	all := make(caseResults)
	for number := first; number <= last; number++ {
		results := valueOf[caseResults](t, d, takeStep(number))
		if number == 0 {
			continue
		}
		for name, facts := range results {
			for what, fact := range facts {
				all.add(name, number, what, fact)
			}
		}
	}
	return all
}

// differences describes the first of each case.
func (all caseResults) differences(want caseResults) map[string]string {
	found := make(map[string]string)
	for name := range want {
		if keys := differingKeys(all[name], want[name]); keys != nil {
			found[name] = fmt.Sprintf("%s\n got  %.400s\n want %.400s", keys[0], all[name][keys[0]], want[name][keys[0]])
		}
	}
	return found
}

// checkKnown fails unless exactly those cases differ from the host that some lists name. A line of those may be a pattern.
func checkKnown(t *testing.T, differences map[string]string, lists ...string) {
	t.Helper()
	unknown := maps.Clone(differences)
	for _, list := range lists {
		for line := range strings.Lines(textOf(t, testdata+"/disk/"+list)) {
			pattern := strings.TrimSpace(line)
			if pattern == "" || strings.HasPrefix(pattern, "#") {
				continue
			}
			names := matching(t, pattern, differences)
			if names == nil {
				t.Errorf("%s lists %q, which does not differ from the host", list, pattern)
			}
			for _, name := range names {
				delete(unknown, name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		t.Errorf("%s: %s", name, unknown[name])
	}
}

func matching(t *testing.T, pattern string, differences map[string]string) (names []string) {
	for name := range differences {
		matches, err := path.Match(pattern, name)
		must(t, err)
		if matches {
			names = append(names, name)
		}
	}
	return names
}

func TestFileCallsAgainstTheHost(t *testing.T) {
	s := startServer(t, withSpares)
	host := startHostDriver(t)
	last := valueOf[int](t, host, "cases.steps()")
	want := runCases(t, host, 0, last)
	s.buildDiskTemplate([]string{takeStep(0)})
	replaceWithFork := func(b *box) {
		parent := b.sandbox
		b.sandbox = b.fork(1)[0].sandbox
		must(b.t, parent.Delete(bounded(b.t)))
	}
	for _, origin := range []struct {
		name, prepare string
		firstStep     int
		known         []string
	}{
		{"files on the disk", "rm -r " + diskRoot + "; mkdir " + diskRoot, 0, []string{"gvisor.txt"}},
		{"files of the image", "true", 1, []string{"gvisor.txt", "gvisor-image.txt"}},
	} {
		t.Run(origin.name, func(t *testing.T) {
			run := func(between func(*box)) caseResults {
				b := s.box(ramet.CreateOptions{Template: "disk"})
				b.t = t
				defer b.remove()
				b.run(origin.prepare)
				b.startDriver()
				b.between = between
				return runCases(t, b, origin.firstStep, last)
			}
			unsaved := run(nil)
			if !onMicroVM { // That has Linux itself, and of another version than the host.
				checkKnown(t, unsaved.differences(want), origin.known...)
			}
			saved := run(replaceWithFork)
			for name, difference := range saved.differences(unsaved) {
				if !maps.Equal(saved[name], want[name]) { // A save drops what gVisor wrongly keeps in a closed FIFO.
					t.Errorf("with a save before each step, %s: %s", name, difference)
				}
			}
		})
	}
}
