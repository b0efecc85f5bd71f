package fleet

import (
	"context"
	"slices"
	"strings"
	"testing"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// fakeRecords has some members, a sandbox whose one step is "new", and volumes on the node "old".
type fakeRecords struct {
	Store
	members []Member
}

func (f fakeRecords) Members(context.Context, map[string]int64) ([]Member, error) {
	return slices.Clone(f.members), nil
}

func (fakeRecords) Steps(context.Context, string, int, int) ([]sandbox.Step, error) {
	return []sandbox.Step{{Snapshot: "new"}}, nil
}

func (fakeRecords) Pin(context.Context, string, string, string) (string, error) { return "old", nil }

// fakeBucket gives the snapshot "new" the second format.
type fakeBucket struct {
	SharedSnapshots
	asked int
}

func (f *fakeBucket) Format(_ context.Context, names []string) (int, error) {
	f.asked++
	if slices.Contains(names, "new") {
		return 2, nil
	}
	return 1, nil
}

// reporting returns a member as the database has it. A format of 0 is that of a node which says none.
func reporting(name string, format int) Member {
	most := quota.Use{Sandboxes: 100, CPUs: 100, MemoryMiB: 1 << 16}
	return Member{
		Name: name, Revision: 1,
		Profile: Profile{Isolations: []string{sandbox.GVisor}, SnapshotFormat: format, CPUFeatures: snapshot.WithFormatMarks([]string{"avx"}, format)},
		Load:    Load{Capacity: sandbox.Capacity{Ready: true, Most: most, Limit: most, CPUs: 10, MemoryMiB: 1 << 16, FreeMemoryMiB: 1 << 16, FreeDiskMiB: 1 << 16}},
	}
}

func nodeAmong(t *testing.T, members ...Member) *Node {
	n := newNode(Config{Options: Options{Name: members[0].Name}, Store: fakeRecords{members: members}}, nil)
	n.Attach(new(fakeBucket), nil)
	if _, err := n.view.refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	return n
}

var small = sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 1, MemoryMiB: 512}

func TestOnlyNodesThatReadAllItsStatesAreChosen(t *testing.T) {
	n := nodeAmong(t, reporting("upgraded", 2), reporting("old", 0))
	for name, each := range map[string]struct {
		states coordinator.States
		want   string
	}{
		"a template":            {coordinator.States{}, "old upgraded"},
		"an old snapshot":       {coordinator.States{Snapshots: []string{"pause"}}, "old upgraded"},
		"a new snapshot":        {coordinator.States{Snapshots: []string{"pause", "new"}}, "upgraded"},
		"a new step":            {coordinator.States{Snapshots: []string{"pause"}, StepsOf: "sandbox"}, "upgraded"},
		"one that is yet to be": {coordinator.States{Format: 2}, "upgraded"},
	} {
		format, err := n.formatToChooseBy(t.Context(), each.states)
		if err != nil {
			t.Fatal(err)
		}
		names, err := Choose(n.view.all(), coordinator.Requirements{Resources: small, States: coordinator.States{Format: format}}, nil, "old")
		slices.Sort(names)
		if got := strings.Join(names, " "); err != nil || got != each.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, each.want)
		}
	}
	_, err := Choose(n.view.all(), coordinator.Requirements{Resources: small, States: coordinator.States{Format: 3}}, nil, "old")
	if !errdefs.Is(err, errdefs.Invalid) || !strings.Contains(err.Error(), "newer format than any node") {
		t.Fatal(err)
	}
}

func TestNodesOfOneBuildLookUpNoFormats(t *testing.T) {
	n := nodeAmong(t, reporting("a", 2), reporting("b", 2))
	_, err := n.formatToChooseBy(t.Context(), coordinator.States{Snapshots: []string{"new"}, StepsOf: "sandbox"})
	if asked := n.shared.(*fakeBucket).asked; err != nil || asked != 0 {
		t.Fatal(asked, err)
	}
}

// Such a node has the profiles and the bundle's features as they are stored, and compares only those.
func TestANodeThatKnowsNoFormatsChoosesByTheirMarks(t *testing.T) {
	members := []Member{reporting("old", 0), reporting("upgraded", 2)}
	for format, want := range map[int]int{1: 2, 2: 1} {
		names, err := Choose(members, coordinator.Requirements{Resources: small}, snapshot.WithFormatMarks(nil, format), "old")
		if err != nil || len(names) != want || !slices.Contains(names, "upgraded") {
			t.Errorf("format %d: %v, %v", format, names, err)
		}
	}
	seen, _ := nodeAmong(t, members...).view.get("upgraded")
	if !slices.Equal(seen.Profile.CPUFeatures, []string{"avx"}) {
		t.Fatal("a node that knows formats takes a mark for a feature:", seen.Profile.CPUFeatures)
	}
}

func TestVolumesDrawNoSandboxToANodeThatCannotReadIt(t *testing.T) {
	n := nodeAmong(t, reporting("upgraded", 2), reporting("old", 0))
	need := coordinator.Requirements{Volumes: true, States: coordinator.States{Snapshots: []string{"pause"}}}
	if home, err := n.PinnedNode(t.Context(), need); err != nil || home != "old" {
		t.Fatal(home, err)
	}
	need.Snapshots = []string{"new"}
	if _, err := n.PinnedNode(t.Context(), need); !errdefs.Is(err, errdefs.Invalid) || !strings.Contains(err.Error(), "node old") {
		t.Fatal(err)
	}
}
