package engine_test

import (
	"context"
	"testing"
	"time"

	"ramet/internal/network/egress"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/compare"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/settings"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/sys/errdefs"
)

func TestForksShareAMomentAndThenDiverge(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{Labels: map[string]string{"a": "b"}, Name: "parent"})
		mark(n, parent.ID, "before")
		n.Background(parent.ID, "sleep 5; hostname > who")

		children, err := n.Branches.Fork(t.Context(), Project, sandbox.ForkRequest{ParentID: "parent", Count: 3})
		Must(t, err)
		mark(n, parent.ID, "after")

		Equal(t, len(children), 3)
		for _, child := range children {
			hasMark(t, n, child.ID, "before")
			Equal(t, n.Shell(child.ID, "sleep 6; cat who"), child.ID+"\n")
			Equal(t, []any{child.ParentID, child.Labels, child.Name}, []any{parent.ID, parent.Labels, ""})
			Equal(t, n.Machine(child.ID).Status().Identity.Diverge, true)
		}
		hasMark(t, n, parent.ID, "after")
	}, withPool(2))
}

func TestAForkOfAPausedSandboxLeavesThatPaused(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		mark(n, parent.ID, "kept")
		n.Pause(parent.ID)

		hasMark(t, n, n.Fork(parent.ID).ID, "kept")

		isPaused(t, n, parent.ID, sandbox.Requested)
	})
}

func TestAForkMakesAllItsChildrenOrNone(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		fork := func(count int) error {
			return ErrorOf(n.Branches.Fork(t.Context(), Project, sandbox.ForkRequest{ParentID: parent.ID, Count: count}))
		}

		Refused(t, fork(0), errdefs.Invalid, "count")
		Refused(t, fork(5), errdefs.Invalid, "count")
		Refused(t, fork(4), errdefs.Unavailable, "limit of 4 sandboxes")
		Equal(t, len(n.Records()), 1)
		Must(t, fork(3))
	}, withMaxSandboxes(4))
}

func TestARepeatedForkReturnsTheFirstChildren(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		request := sandbox.ForkRequest{ParentID: n.Create(sandbox.CreateRequest{}).ID, Count: 2, IdempotencyKey: "key"}
		first, err := n.Branches.Fork(t.Context(), Project, request)
		Must(t, err)

		again, err := n.Branches.Fork(t.Context(), Project, request)
		Must(t, err)
		Equal(t, again, first)

		request.Count = 3
		Refused(t, ErrorOf(n.Branches.Fork(t.Context(), Project, request)), errdefs.Conflict, "different request")
	})
}

func TestAChildLivesAsLongAsItsParentOrTheDefault(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		for parentTTL, want := range map[time.Duration]time.Duration{time.Minute: sandbox.DefaultTTL, time.Hour: time.Hour, sandbox.NoTTL: sandbox.NoTTL} {
			parent := n.Create(sandbox.CreateRequest{TTL: parentTTL})
			Equal(t, n.Fork(parent.ID).TTL, want)
		}
	})
}

func TestAForkPointIsKeptOnlyWhileItCanBeUsed(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		n.Delete(n.Fork(parent.ID).ID)
		n.Settle()
		Equal(t, n.Faults.Count("Snapshots.Put"), 0)

		child := n.Fork(parent.ID)
		n.Delete(parent.ID)
		n.Settle()
		Equal(t, n.Backend.Stored(), []string{child.Lineage[0].Snapshot})

		n.Delete(child.ID)
		n.Settle()
		Equal(t, n.Backend.Stored(), nil)
	})
}

func TestAPromotedForkGoesOnAsItsAncestor(t *testing.T) {
	for name, prepare := range map[string]func(n *Node, ancestor, fork string){
		"both run":            func(*Node, string, string) {},
		"the ancestor pauses": func(n *Node, ancestor, _ string) { n.Pause(ancestor) },
		"both pause": func(n *Node, ancestor, fork string) {
			n.Pause(ancestor)
			n.Pause(fork)
		},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				ancestor := n.Create(sandbox.CreateRequest{Name: "main"})
				n.Sleep(time.Second)
				fork := n.Fork(n.Fork(ancestor.ID).ID)
				mark(n, fork.ID, "winner")
				Must(t, ErrorOf(n.Settings.Resize(t.Context(), Project, fork.ID, settings.Size{CPUs: 4})))
				prepare(n, ancestor.ID, fork.ID)

				promoted, err := n.Branches.Promote(t.Context(), Project, fork.ID, "main")

				Must(t, err)
				Equal(t, []any{promoted.ID, promoted.Name, promoted.Token, promoted.CPUs}, []any{ancestor.ID, "main", ancestor.Token, 4})
				hasMark(t, n, ancestor.ID, "winner")
				Equal(t, n.Shell(ancestor.ID, "hostname"), ancestor.ID+"\n")
				hasEnded(t, n, fork.ID, sandbox.Promoted)
			})
		})
	}
}

func TestOnlyAForkIsPromotedAndOnlyIntoAnAncestor(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		child := n.Fork(parent.ID)
		sibling := n.Fork(parent.ID)
		promote := func(id, into string) error { return ErrorOf(n.Branches.Promote(t.Context(), Project, id, into)) }

		Refused(t, promote(parent.ID, ""), errdefs.Conflict, "is no fork")
		Refused(t, promote(child.ID, sibling.ID), errdefs.Conflict, "unrelated")
		Refused(t, promote(parent.ID, child.ID), errdefs.Conflict, "unrelated")
		Must(t, promote(child.ID, ""))
		Refused(t, promote(child.ID, ""), errdefs.SandboxEnded, "promoted")
		n.Delete(parent.ID)
		Refused(t, promote(sibling.ID, ""), errdefs.NotFound, "was deleted")
	})
}

func TestAPromotionKeepsTheNetworkRulesOfBoth(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		child := n.Fork(parent.ID)
		deny(t, n, parent.ID, "a.test")
		deny(t, n, child.ID, "b.test")

		promoted, err := n.Branches.Promote(t.Context(), Project, child.ID, "")

		Must(t, err)
		Equal(t, n.Gateway.Attached()[promoted.MachineID].Network.Lists, egress.Lists{Deny: []string{"a.test", "b.test"}})
	})
}

func deny(t *testing.T, n *Node, id, host string) {
	t.Helper()
	_, err := n.Settings.SetNetwork(t.Context(), Project, id, func(network *sandbox.Network) error {
		network.Deny = []string{host}
		return nil
	})
	Must(t, err)
}

// diff returns each changed path after a sign that says how it has changed.
func diff(t *testing.T, n *Node, from, to sandbox.Ref) []string {
	t.Helper()
	var found []string
	err := n.Comparisons.Diff(t.Context(), Project, from, to, fsdiff.Filter{}, func(_ context.Context, changes []fsdiff.Change) error {
		for _, change := range changes {
			switch {
			case change.Old == nil:
				found = append(found, "+"+change.Path)
			case change.New == nil:
				found = append(found, "-"+change.Path)
			default:
				found = append(found, "~"+change.Path)
			}
		}
		return nil
	})
	Must(t, err)
	return found
}

func TestADiffComparesSandboxesSnapshotsAndTheTemplate(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		n.Shell(parent.ID, "echo 1 > /tmp/edited; echo 1 > /tmp/removed; echo 1 > /tmp/same")
		takeSnapshot(t, n, parent.ID, "before")
		child := n.Fork(parent.ID)
		n.Shell(child.ID, "echo 2 > /tmp/edited; rm /tmp/removed; echo 1 > /tmp/same; echo 2 > /tmp/added")
		n.Pause(child.ID)

		want := []string{"+/tmp/added", "~/tmp/edited", "-/tmp/removed"}
		Equal(t, diff(t, n, sandbox.Ref{Sandbox: parent.ID}, sandbox.Ref{Sandbox: child.ID}), want)
		Equal(t, diff(t, n, sandbox.Ref{Snapshot: "before"}, sandbox.Ref{Sandbox: child.ID}), want)
		Equal(t, diff(t, n, sandbox.Ref{}, sandbox.Ref{Sandbox: child.ID}), []string{"+/tmp/added", "+/tmp/edited", "+/tmp/same"})
		isPaused(t, n, child.ID, sandbox.Requested)
	})
}

func merge(t *testing.T, n *Node, source, target string) compare.MergeResult {
	t.Helper()
	result, err := n.Comparisons.Merge(t.Context(), Project, compare.MergeRequest{Target: target, Source: sandbox.Ref{Sandbox: source}})
	Must(t, err)
	return result
}

func TestAMergeBeginsWhereTheLastOneEnded(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		child := n.Fork(parent.ID)
		n.Shell(parent.ID, "echo parent > own")
		n.Shell(child.ID, "sleep 1; echo child > taken")

		Equal(t, len(merge(t, n, child.ID, parent.ID).Changes), 1)
		Equal(t, n.Shell(parent.ID, "cat own; cat taken; echo edited > taken"), "parent\nchild\n")

		n.Restart()
		result := merge(t, n, child.ID, parent.ID)
		Equal(t, []int{len(result.Changes), len(result.Conflicts)}, []int{0, 0})
	})
}

func TestAMergeWithAConflictChangesNothing(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		parent := n.Create(sandbox.CreateRequest{})
		child := n.Fork(parent.ID)
		n.Shell(parent.ID, "echo parent > /tmp/both")
		n.Shell(child.ID, "echo child > /tmp/both; echo child > /tmp/other")

		Equal(t, len(merge(t, n, child.ID, parent.ID).Conflicts), 1)

		Equal(t, diff(t, n, sandbox.Ref{}, sandbox.Ref{Sandbox: parent.ID}), []string{"+/tmp/both"})
		stranger := n.Create(sandbox.CreateRequest{})
		_, err := n.Comparisons.Merge(t.Context(), Project, compare.MergeRequest{Target: parent.ID, Source: sandbox.Ref{Sandbox: stranger.ID}})
		Refused(t, err, errdefs.Conflict, "unrelated")
	})
}
