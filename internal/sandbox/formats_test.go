package sandbox

import (
	"context"
	"slices"
	"strings"
	"testing"

	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
)

// mixedFleet has this node, "upgraded", and "old". The snapshots whose names begin with "new" have the second format, as do the steps of "stepped".
type mixedFleet struct {
	Fleet
	// full is a node without room.
	full string
}

func (mixedFleet) Name() string { return "upgraded" }

func (mixedFleet) Reads(node string) int { return map[string]int{"upgraded": 2, "old": 1}[node] }

func (mixedFleet) Format(_ context.Context, of States) (int, error) {
	if of.StepsOf == "stepped" || slices.ContainsFunc(of.Snapshots, func(name string) bool { return strings.HasPrefix(name, "new") }) {
		return 2, nil
	}
	return max(of.Format, 1), nil
}

func (f mixedFleet) Candidates(ctx context.Context, need Need) ([]string, error) {
	format, err := f.Format(ctx, need.States)
	return slices.DeleteFunc([]string{"old", "upgraded"}, func(node string) bool { return node == f.full || f.Reads(node) < format }), err
}

// mixedRecords has a running sandbox on each node, by that one's name, and any snapshot.
type mixedRecords struct{ Store }

func (mixedRecords) Sandbox(_ context.Context, _, id string) (Record, error) {
	return Record{ID: id, Node: id, State: Running, Resources: Resources{Isolation: GVisor}}, nil
}

func (mixedRecords) Snapshot(_ context.Context, _, id string) (SnapshotRecord, error) {
	return SnapshotRecord{ID: id, Resources: Resources{Isolation: GVisor}, Origin: Origin{Template: BaseTemplate}, HasMemory: true}, nil
}

func upgradedNode(fleet mixedFleet) *Manager {
	return &Manager{config: Config{Fleet: fleet, Store: mixedRecords{}, Quotas: new(quota.Ledger), Limits: Limits{MaxDiskMiB: MaxDiskMiB}}}
}

func TestAllThatGoesWithASandboxMustBeRead(t *testing.T) {
	history := Retention{Steps: 1}
	for name, each := range map[string]struct {
		record Record
		want   int
	}{
		"an old pause":      {Record{State: Paused, Snapshot: "pause", History: history}, 1},
		"a new pause":       {Record{State: Paused, Snapshot: "new"}, 2},
		"a new fork point":  {Record{State: Paused, Snapshot: "pause", Lineage: []ForkPoint{{Snapshot: "new"}}}, 2},
		"a new step":        {Record{ID: "stepped", State: Paused, Snapshot: "pause", History: history}, 2},
		"a running sandbox": {Record{State: Running, Resources: Resources{Isolation: GVisor}}, 2},
		"a running microVM": {Record{State: Running, Resources: Resources{Isolation: MicroVM}}, 1},
	} {
		if got, _ := (mixedFleet{}).Format(t.Context(), each.record.states(2)); got != each.want {
			t.Errorf("%s: format %d", name, got)
		}
	}
}

func TestACreateNeedsItsSnapshotReadWithFilesOnlyToo(t *testing.T) {
	for _, filesOnly := range []bool{false, true} {
		need, err := upgradedNode(mixedFleet{}).needOf(t.Context(), "p", CreateRequest{Snapshot: "new", FilesOnly: filesOnly})
		if err != nil || !slices.Equal(need.Snapshots, []string{"new"}) {
			t.Errorf("%+v, %v", need, err)
		}
	}
}

func TestASandboxStaysIfOnlyOlderNodesHaveRoom(t *testing.T) {
	m := upgradedNode(mixedFleet{})
	if err := m.hasRoomElsewhere(t.Context(), Record{State: Running, Snapshot: "pause", Resources: Resources{Isolation: MicroVM}}); err != nil {
		t.Fatal(err)
	}
	err := m.hasRoomElsewhere(t.Context(), Record{State: Running, Snapshot: "new"})
	if err == nil || !strings.Contains(err.Error(), "cannot read the format") {
		t.Fatal(err)
	}
}

func TestNothingIsLentToANodeThatCannotReadIt(t *testing.T) {
	m := upgradedNode(mixedFleet{})
	if err := m.checkBorrower("pause", 1); err != nil {
		t.Fatal(err)
	}
	if err := m.checkBorrower("new", 2); err != nil {
		t.Fatal(err)
	}
	if err := m.checkBorrower("new", 1); !errdefs.Is(err, errdefs.BadSnapshot) || !strings.Contains(err.Error(), "node upgraded") {
		t.Fatal(err)
	}
}

func TestARollbackOrAMergeGoesToANodeThatReadsWhatItTakes(t *testing.T) {
	for name, each := range map[string]struct {
		takes      Ref
		full, want string
	}{
		"an old snapshot":            {Ref{Snapshot: "pause"}, "", "old"},
		"a new snapshot":             {Ref{Snapshot: "new"}, "", "upgraded"},
		"a sandbox on the old node":  {Ref{Sandbox: "old"}, "", "old"},
		"a sandbox on the new node":  {Ref{Sandbox: "upgraded"}, "", "upgraded"},
		"no reader has room for it":  {Ref{Snapshot: "new"}, "upgraded", "old"},
		"the template, as some base": {Ref{}, "", "old"},
	} {
		got := upgradedNode(mixedFleet{full: each.full}).ReaderFor(t.Context(), "old", "p", "old", func() []Ref { return []Ref{each.takes} })
		if got != each.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}
