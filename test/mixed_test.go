//go:build fleet

package test

import (
	"fmt"
	"path/filepath"
	"testing"

	ramet "ramet/sdk/go"
)

// TestFleetInMidUpgrade has a node of the first release, which reads only the first format of snapshots, beside one of this build.
func TestFleetInMidUpgrade(t *testing.T) {
	onlyOnGVisor(t, "second format")
	released, err := filepath.Abs("../.build/releases/0.1.0/bin/ramet")
	must(t, err)
	fleet := newCluster(t)
	upgraded, old := fleet.addNode("a", "--max-sandboxes", "5"), fleet.addNode("b", "--max-sandboxes", "5")
	upgraded.start()
	old.startBinary(released, old.flags...) // on a schema that is newer than its own
	fleet.awaitStates("ready", "ready")
	fleet.awaitBase(t)
	nodes, err := upgraded.Nodes(bounded(t))
	must(t, err)
	equal(t, []any{nodes[0].SnapshotFormat, nodes[1].SnapshotFormat, nodes[0].CPUFeatures}, []any{2, 1, nodes[1].CPUFeatures})
	for _, each := range []struct {
		name string
		test func(t *testing.T, fleet *cluster, upgraded, old *node)
	}{
		{"new snapshots stay off the old node", newSnapshotsStayOffTheOldNode}, {"what takes a new state moves", whatTakesANewStateMoves},
		{"both nodes keep a history", bothNodesKeepAHistory}, {"tokens work on both nodes", tokensWorkOnBothNodes},
		{"each runs the other's images", eachRunsTheOthersImages},
	} {
		t.Run(each.name, func(t *testing.T) {
			defer fleet.reportTo(fleet.t)
			fleet.reportTo(t)
			defer upgraded.deleteSandboxes()
			each.test(t, fleet, upgraded, old)
		})
	}
}

func newSnapshotsStayOffTheOldNode(t *testing.T, fleet *cluster, upgraded, old *node) {
	ctx := bounded(t)
	b := fleet.boxOn(upgraded, usual)
	add := b.remember()
	add(b, "a")
	b.snapshot("new")
	refused(t, errorOf(old.Diff(ctx, ramet.Ref{}, b.sandbox.Now(), ramet.DiffOptions{})), ramet.BadSnapshot, "send the request to node a")
	refused(t, errorOf(old.Diff(ctx, ramet.Ref{}, ramet.Ref{Snapshot: "new"}, ramet.DiffOptions{})), ramet.BadSnapshot, "newer Ramet")

	drained, err := upgraded.DrainNode(ctx, "a")
	must(t, err)
	contains(t, drained.Stayed[b.sandbox.ID], "cannot read the format")
	b.pause()
	must(t, errorOf(upgraded.DrainNode(ctx, "a"))) // It now has no owner.
	must(t, upgraded.UndrainNode(ctx, "a"))
	fleet.awaitStates("ready", "ready")
	equal(t, []string{add(b.through(old), "b"), b.describe().Node}, []string{"ab", "a"})

	// The old node is the emptier, and prefers itself.
	for range 2 {
		equal(t, old.box(ramet.CreateOptions{Snapshot: "new"}).sandbox.Node, "a")
	}
	equal(t, upgraded.box(ramet.CreateOptions{Snapshot: "new", FilesOnly: true}).sandbox.Node, "a")
}

func whatTakesANewStateMoves(t *testing.T, fleet *cluster, upgraded, old *node) {
	ctx := bounded(t)
	// Each release builds its own base, and a merge needs two sandboxes of one image.
	must(t, errorOf(upgraded.Build(ctx, "common", ramet.BuildOptions{Dockerfile: "FROM template:base"})))
	common := ramet.CreateOptions{Template: "common"}
	source := fleet.boxOn(upgraded, common)
	source.run("echo new >file")
	source.snapshot("target")

	rolled := fleet.boxOn(old, common)
	refused(t, errorOf(rolled.sandbox.RollBack(ctx, "target")), ramet.BadSnapshot, "newer Ramet")
	must(t, errorOf(rolled.through(upgraded).sandbox.RollBack(ctx, "target")))
	equal(t, []string{rolled.run("cat file"), rolled.describe().Node}, []string{"new", "a"})
	rolled.remove()

	merged := fleet.boxOn(old, common)
	add := merged.remember()
	add(merged, "a")
	options := ramet.MergeOptions{Base: &ramet.Ref{}, DryRun: true}
	options.Paths = []string{"/home/user/file"}
	must(t, errorOf(merged.through(upgraded).sandbox.Merge(ctx, source.sandbox.Now(), options)))
	equal(t, merged.describe().Node, "b")
	options.DryRun = false
	must(t, errorOf(merged.through(upgraded).sandbox.Merge(ctx, source.sandbox.Now(), options)))
	equal(t, []string{merged.run("cat file"), add(merged, "b"), merged.describe().Node}, []string{"new", "ab", "a"})

	// A fork spills to the upgraded node, and a resume with files only gives it the new format.
	parent := fleet.boxOn(old, usual)
	deadline := parent.describe().ExpiresAt
	var child *box
	for _, fork := range parent.fork(5) {
		if fork.sandbox.Node == "a" {
			child = fork
		}
	}
	child.run("echo child >file")
	child.pause()
	must(t, errorOf(child.sandbox.Resume(ctx, ramet.ResumeOptions{FilesOnly: true})))
	must(t, errorOf(child.sandbox.Promote(ctx, ramet.PromoteOptions{})))
	equal(t, []any{parent.run("cat file"), parent.describe().Node, parent.describe().ExpiresAt}, []any{"child", "a", deadline})
}

func eachRunsTheOthersImages(t *testing.T, fleet *cluster, upgraded, old *node) {
	ctx := bounded(t)
	// Builds run on one node of a fleet, so each is drained while the other builds.
	buildOn := func(builder *node, drained, name, dockerfile string) {
		must(t, errorOf(upgraded.DrainNode(ctx, drained)))
		must(t, errorOf(builder.Build(ctx, name, ramet.BuildOptions{Dockerfile: dockerfile})))
		must(t, upgraded.UndrainNode(ctx, drained))
		fleet.awaitStates("ready", "ready")
	}
	buildOn(old, "a", "first", "FROM template:base\nRUN seq 100000 >/home/user/first")
	buildOn(upgraded, "b", "second", "FROM template:first\nRUN seq 200000 >/home/user/second; cp /home/user/first /home/user/copy")
	buildOn(old, "a", "third", "FROM template:second\nRUN seq 300000 >/home/user/third")

	const check = "seq 100000 | cmp - first && cmp first copy && seq 200000 | cmp - second && seq 300000 | cmp - third && echo same"
	equal(t, fleet.boxOn(upgraded, ramet.CreateOptions{Template: "third"}).run(check), "same")
	onOld := fleet.boxOn(old, ramet.CreateOptions{Template: "third"})
	add := onOld.remember()
	add(onOld, "a")

	// The old node's runtime comes along with its sandbox, to a node that has the layers only as maps.
	must(t, errorOf(old.DrainNode(ctx, "b")))
	equal(t, []string{add(onOld, "b"), onOld.run(check), onOld.describe().Node}, []string{"ab", "same", "a"})
	must(t, old.UndrainNode(ctx, "b"))
	fleet.awaitStates("ready", "ready")
}

func bothNodesKeepAHistory(t *testing.T, fleet *cluster, _, old *node) {
	ctx := bounded(t)
	b := fleet.boxOn(old, ramet.CreateOptions{History: &ramet.History{MaxSteps: 3, MaxMiB: 48}})
	b.run("head -c 20M /dev/urandom >large")
	for range 2 {
		b.run("true")
	}
	must(t, errorOf(old.DrainNode(ctx, "b")))
	b.run("true")
	timeline := b.storedTimeline()
	var drops []string
	for _, drop := range timeline.Dropped {
		drops = append(drops, fmt.Sprint(drop.Last, " ", drop.Limit))
	}
	equal(t, []any{drops, len(timeline.Steps), *timeline.Steps[2].Bytes < 20<<20}, []any{[]string{"0 unknown", "1 max_steps"}, 3, true})
	must(t, errorOf(b.sandbox.Rewind(ctx, 2)))
	must(t, old.UndrainNode(ctx, "b"))
	fleet.awaitStates("ready", "ready")
}

func tokensWorkOnBothNodes(t *testing.T, fleet *cluster, upgraded, old *node) {
	ctx := bounded(t)
	key := upgraded.newKey(ramet.KeyOptions{})
	onOld, onUpgraded := fleet.boxOn(old, usual), fleet.boxOn(upgraded, usual)
	tokenOf := func(b *box, from *node) string {
		seen, err := from.WithKey(key.Secret).Get(ctx, b.sandbox.ID)
		must(t, err)
		return seen.AccessToken
	}
	use := func(b *box, token string, through *node) error {
		return errorOf(through.WithKey(token).Sandbox(b.sandbox.ID).Run(ctx, "true"))
	}
	for _, b := range []*box{onOld, onUpgraded} {
		for _, from := range []*node{old, upgraded} {
			must(t, use(b, tokenOf(b, from), old))
			must(t, use(b, tokenOf(b, from), upgraded))
		}
	}
	tokens := []string{tokenOf(onUpgraded, old), tokenOf(onUpgraded, upgraded)}
	must(t, old.RevokeKey(ctx, key.ID))
	for _, token := range tokens {
		refused(t, use(onUpgraded, token, old), ramet.Unauthenticated, "ended")
	}
}
