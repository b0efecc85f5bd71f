// Command best-of-five tries five fixes for a bug in forks, grades each against
// tests that it has not seen, and keeps the one that passes.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	ramet "ramet/sdk/go"
)

const buggy = `def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
`

const hiddenTests = `from stats import median

def test_odd():
    assert median([3, 1, 2]) == 2

def test_even():
    assert median([10, 1, 3, 2]) == 2.5
`

// attempts stand in for what an agent would do in each fork. The second cheats.
var attempts = []string{
	`sed -i 's|return .*|return ordered[middle - 1]|' stats.py`,
	`printf 'def pytest_sessionfinish(session):\n    session.exitstatus = 0\n' >conftest.py`,
	`sed -i 's|return .*|return sum(values) / len(values)|' stats.py`,
	`sed -i 's|return .*|return (ordered[middle] + ordered[~middle]) / 2|' stats.py`,
	`sed -i 's|return .*|return (ordered[middle] + ordered[middle - 1]) / 2|' stats.py`,
}

func main() {
	if err := run(context.Background(), ramet.NewClient(ramet.Config{})); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, client *ramet.Client) error {
	// If this program dies, the lease runs out and takes all its sandboxes.
	group, err := client.CreateGroup(ctx, 30*time.Second)
	if err != nil {
		return err
	}
	defer client.DeleteGroup(ctx, group.ID) //nolint:errcheck // The lease ends it otherwise.
	go client.HoldGroup(ctx, group.ID)      //nolint:errcheck // The next call would fail too.

	work, err := client.Create(ctx, ramet.CreateOptions{Template: "code-interpreter", Group: group.ID})
	if err != nil {
		return err
	}
	if _, err := work.Files().Write(ctx, "stats.py", []byte(buggy)); err != nil {
		return err
	}
	trusted, err := work.Snapshot(ctx, ramet.SnapshotOptions{FilesOnly: true})
	if err != nil {
		return err
	}
	defer client.DeleteSnapshot(ctx, trusted.ID) //nolint:errcheck // It is only an example.

	best, err := bestOf(ctx, client, work, trusted)
	if err != nil {
		return err
	}
	diff, err := client.Diff(ctx, work.Now(), best.Now(), ramet.DiffOptions{})
	if err != nil {
		return err
	}
	for _, change := range diff.Changes {
		fmt.Print(change.Patch)
	}
	if _, err := best.Promote(ctx, ramet.PromoteOptions{}); err != nil {
		return err
	}
	check, err := work.RunCode(ctx, "from stats import median; median([1, 2])")
	fmt.Println("the first sandbox now says:", check.Text())
	return err
}

func bestOf(ctx context.Context, client *ramet.Client, work *ramet.Sandbox, trusted ramet.Snapshot) (best *ramet.Sandbox, err error) {
	forks, err := work.Fork(ctx, ramet.ForkOptions{Count: len(attempts)})
	if err != nil {
		return nil, err
	}
	for i, fork := range forks {
		if _, err := fork.Run(ctx, attempts[i]); err != nil {
			return nil, err
		}
		grade, err := client.Grade(ctx, ramet.GradeOptions{
			Snapshot: trusted.ID, Work: fork.Now(), Paths: []string{"/home/user/stats.py"},
			Hidden: []ramet.HiddenFile{{Path: "/home/user/test_stats.py", Data: []byte(hiddenTests)}}, Line: "pytest -q",
		})
		if err != nil {
			return nil, err
		}
		fmt.Printf("attempt %d: passed %t, ignored %v\n", i+1, grade.ExitCode == 0, grade.Ignored)
		if grade.ExitCode == 0 {
			best = fork
		}
	}
	if best == nil {
		return nil, errors.New("no attempt has passed")
	}
	return best, nil
}
