package coordinator

import (
	"context"
	"slices"
	"strings"
	"testing"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/pool"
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

func (f mixedFleet) Candidates(ctx context.Context, need Requirements) ([]string, error) {
	format, err := f.Format(ctx, need.States)
	return slices.DeleteFunc([]string{"old", "upgraded"}, func(node string) bool { return node == f.full || f.Reads(node) < format }), err
}

// mixedRecords has a running sandbox on each node, by that one's name, and any snapshot.
type mixedRecords struct{ sandbox.Store }

func (mixedRecords) Sandbox(_ context.Context, _, id string) (sandbox.Record, error) {
	return sandbox.Record{ID: id, Node: id, State: sandbox.Running, Resources: sandbox.Resources{Isolation: sandbox.GVisor}}, nil
}

func (mixedRecords) Snapshot(_ context.Context, _, id string) (sandbox.SnapshotRecord, error) {
	return sandbox.SnapshotRecord{ID: id, Resources: sandbox.Resources{Isolation: sandbox.GVisor}, Origin: sandbox.Origin{Template: sandbox.BaseTemplate}, HasMemory: true}, nil
}

func upgradedNode(fleet mixedFleet) *Coordinator {
	c := New(Config{Fleet: fleet, Records: mixedRecords{}, Limits: sandbox.Limits{MaxDiskMiB: sandbox.MaxDiskMiB}})
	c.Bind(&engine.Engine{
		Sandboxes: instance.New(instance.Config{Records: c.Records}),
		Lifecycle: lifecycle.New(lifecycle.Config{Records: c.Records}),
		Specs:     pool.NewSpecs(pool.SpecsConfig{Quotas: new(quota.Tracker)}),
	})
	return c
}

func TestAllThatGoesWithASandboxMustBeRead(t *testing.T) {
	history := sandbox.Retention{Steps: 1}
	for name, each := range map[string]struct {
		record sandbox.Record
		want   int
	}{
		"an old pause":      {sandbox.Record{State: sandbox.Paused, Snapshot: "pause", History: history}, 1},
		"a new pause":       {sandbox.Record{State: sandbox.Paused, Snapshot: "new"}, 2},
		"a new fork point":  {sandbox.Record{State: sandbox.Paused, Snapshot: "pause", Lineage: []sandbox.ForkPoint{{Snapshot: "new"}}}, 2},
		"a new step":        {sandbox.Record{ID: "stepped", State: sandbox.Paused, Snapshot: "pause", History: history}, 2},
		"a running sandbox": {sandbox.Record{State: sandbox.Running, Resources: sandbox.Resources{Isolation: sandbox.GVisor}}, 2},
		"a running microVM": {sandbox.Record{State: sandbox.Running, Resources: sandbox.Resources{Isolation: sandbox.MicroVM}}, 1},
	} {
		if got, _ := (mixedFleet{}).Format(t.Context(), statesOf(each.record, 2)); got != each.want {
			t.Errorf("%s: format %d", name, got)
		}
	}
}

func TestACreateNeedsItsSnapshotReadWithFilesOnlyToo(t *testing.T) {
	for _, filesOnly := range []bool{false, true} {
		need, err := upgradedNode(mixedFleet{}).requirementsToCreate(t.Context(), "p", sandbox.CreateRequest{Snapshot: "new", FilesOnly: filesOnly})
		if err != nil || !slices.Equal(need.Snapshots, []string{"new"}) {
			t.Errorf("%+v, %v", need, err)
		}
	}
}

func TestASandboxStaysIfOnlyOlderNodesHaveRoom(t *testing.T) {
	m := upgradedNode(mixedFleet{})
	if err := m.checkCanLeave(t.Context(), sandbox.Record{State: sandbox.Running, Snapshot: "pause", Resources: sandbox.Resources{Isolation: sandbox.MicroVM}}); err != nil {
		t.Fatal(err)
	}
	err := m.checkCanLeave(t.Context(), sandbox.Record{State: sandbox.Running, Snapshot: "new"})
	if err == nil || !strings.Contains(err.Error(), "cannot read the format") {
		t.Fatal(err)
	}
}

func TestNothingIsLentToANodeThatCannotReadIt(t *testing.T) {
	m := upgradedNode(mixedFleet{})
	if err := m.lender.checkBorrower("pause", 1); err != nil {
		t.Fatal(err)
	}
	if err := m.lender.checkBorrower("new", 2); err != nil {
		t.Fatal(err)
	}
	if err := m.lender.checkBorrower("new", 1); !errdefs.Is(err, errdefs.BadSnapshot) || !strings.Contains(err.Error(), "node upgraded") {
		t.Fatal(err)
	}
}

func TestARollbackOrAMergeGoesToANodeThatReadsWhatItTakes(t *testing.T) {
	for name, each := range map[string]struct {
		takes      sandbox.Ref
		full, want string
	}{
		"an old snapshot":            {sandbox.Ref{Snapshot: "pause"}, "", "old"},
		"a new snapshot":             {sandbox.Ref{Snapshot: "new"}, "", "upgraded"},
		"a sandbox on the old node":  {sandbox.Ref{Sandbox: "old"}, "", "old"},
		"a sandbox on the new node":  {sandbox.Ref{Sandbox: "upgraded"}, "", "upgraded"},
		"no reader has room for it":  {sandbox.Ref{Snapshot: "new"}, "upgraded", "old"},
		"the template, as some base": {sandbox.Ref{}, "", "old"},
	} {
		got := upgradedNode(mixedFleet{full: each.full}).ReaderFor(t.Context(), "old", "p", "old", func() []sandbox.Ref { return []sandbox.Ref{each.takes} })
		if got != each.want {
			t.Errorf("%s: %s", name, got)
		}
	}
}
