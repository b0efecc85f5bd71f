//go:build packages

package test

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// packageSuite is a set of tests that testdata/packages/run.sh can run.
type packageSuite struct {
	name string
	// sides are compared with runc.
	sides []side
}

var packageSuites = []packageSuite{
	{"cpython-files", []side{sandboxSide, forkedSide, volumeSide}},
	{"cpython-sockets", []side{sandboxSide, forkedSide}},
	{"cpython-processes", []side{sandboxSide, forkedSide}},
	{"terminal", []side{sandboxSide, forkedSide}},
	{"bubblewrap", []side{sandboxSide, forkedSide}},
	{"psutil", []side{sandboxSide}},
	{"watchdog", []side{sandboxSide}},
	{"pexpect", []side{sandboxSide}},
	{"sonic-boom", []side{sandboxSide}},
	{"thread-stream", []side{sandboxSide}},
}

// verdicts has "passed", "failed" or "skipped" for the name of each test.
type verdicts map[string]string

func verdictsIn(output string) verdicts {
	found := make(verdicts)
	for line := range strings.Lines(output) {
		verdict, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		found[name] = verdict
	}
	return found
}

func (v verdicts) passed() int {
	count := 0
	for _, verdict := range v {
		if verdict == "passed" {
			count++
		}
	}
	return count
}

// namesTest reports whether a page names a test, or the class that holds it.
func namesTest(page, test string) bool {
	return slices.ContainsFunc(strings.Split(test, "::")[1:], func(part string) bool {
		return strings.Contains(page, "`"+part+"`")
	})
}

// compareVerdicts fails for each test that passes only under runc, unless the Linux page names it.
func compareVerdicts(t *testing.T, underRunc, onSide verdicts, where side) {
	page := textOf(t, "../docs/reference/linux.md")
	all := maps.Clone(onSide)
	maps.Copy(all, underRunc)
	for _, test := range slices.Sorted(maps.Keys(all)) {
		if underRunc[test] == onSide[test] {
			continue
		}
		difference := fmt.Sprintf("%s: %s (runc), %s (%s)", test, cmp.Or(underRunc[test], "not run"), cmp.Or(onSide[test], "not run"), where)
		if underRunc[test] == "passed" && !namesTest(page, test) {
			t.Error(difference)
			continue
		}
		t.Log(difference)
	}
}

// runOnAllSides runs a suite under runc and on its other sides at once, since its tests mostly wait.
func (p *packageSides) runOnAllSides(t *testing.T, suite packageSuite) map[side]verdicts {
	var mu sync.Mutex
	var running sync.WaitGroup
	results := make(map[side]verdicts)
	for _, where := range append([]side{runcSide}, suite.sides...) {
		running.Go(func() {
			t.Run(string(where), func(t *testing.T) {
				output, log := p.run(t, suite.name, where)
				must(t, os.WriteFile(fmt.Sprintf("%s/packages/%s.%s.log", tools, suite.name, where), []byte(log+output), 0o644))
				mu.Lock()
				defer mu.Unlock()
				results[where] = verdictsIn(output)
			})
		})
	}
	running.Wait()
	return results
}

// countsRow returns a suite's row for the table of the Linux page.
func countsRow(name string, results map[side]verdicts) string {
	row := "| " + name + " |"
	for _, where := range []side{runcSide, sandboxSide, forkedSide, volumeSide} {
		if result, ran := results[where]; ran {
			row += " " + itoa(result.passed())
		}
		row += " |"
	}
	return row
}

func TestRealPackages(t *testing.T) {
	s := startServer(t, func(options *server.Options) {
		options.Limits.MemoryMiB = 16 * suiteMemoryMiB
	})
	// runc sets no limit, and thread-stream writes strings of 512 MiB.
	sides := newPackageSides(t, s, ramet.CreateOptions{MemoryMiB: suiteMemoryMiB, TTL: ramet.NoTTL})
	rows := make([]string, len(packageSuites))
	t.Cleanup(func() {
		fmt.Println("| Suite | Pass under runc | In a sandbox | With forks | On a volume |\n|---|---|---|---|---|")
		for _, row := range rows {
			if row != "" {
				fmt.Println(row)
			}
		}
	})
	for i, suite := range packageSuites {
		t.Run(suite.name, func(t *testing.T) {
			t.Parallel()
			results := sides.runOnAllSides(t, suite)
			rows[i] = countsRow(suite.name, results)
			t.Log(rows[i])
			equal(t, results[runcSide].passed() > 20, true)
			for _, where := range suite.sides {
				compareVerdicts(t, results[runcSide], results[where], where)
			}
		})
	}
}
