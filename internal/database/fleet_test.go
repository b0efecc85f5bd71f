package database

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/fleet"
	"ramet/internal/image/template"
	"ramet/internal/project/events"
	"ramet/internal/sandbox"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
	"ramet/test/services"
)

func TestFleet(t *testing.T) {
	postgres := services.Postgres(t, "", services.Here)
	postgres.Await()
	for name, test := range map[string]func(t *testing.T, url string){
		"fence":     onlyTheOwnerWrites,
		"loss":      aLostNodeIsFreed,
		"events":    aFollowerMissesNoEvent,
		"bundles":   onlyWhatNothingNeedsIsCollected,
		"templates": aNodeReadsOnlyTheTemplatesThatHaveChanged,
		"start":     nodesStartTogether,
		"import":    anImportKeepsEveryFieldOfASandbox,
	} {
		t.Run(name, func(t *testing.T) { test(t, newDatabase(t, postgres)) })
	}
}

func nodesStartTogether(t *testing.T, url string) {
	var all errgroup.Group
	for range 4 {
		all.Go(func() error {
			s, err := OpenPostgres(t.Context(), url)
			if err != nil {
				return err
			}
			_, err = s.Fleet.Enrol(t.Context(), "key")
			return errors.Join(err, s.Close())
		})
	}
	check(t, all.Wait())
	s := openNode(t, url, "a", time.Hour)
	if _, err := s.Fleet.Enrol(t.Context(), "another"); err == nil || !strings.Contains(err.Error(), "RAMET_SECRETS_KEY") {
		t.Fatal(err)
	} else if _, err := s.Fleet.JoinFleet(t.Context(), fleet.Joining{Name: "a", DiskID: "another"}); err == nil || !strings.Contains(err.Error(), "another data directory") {
		t.Fatal(err)
	}
}

func onlyTheOwnerWrites(t *testing.T, url string) {
	a, b, ctx := openNode(t, url, "a", time.Hour), openNode(t, url, "b", time.Hour), t.Context()
	r := sandbox.Record{ID: "x", Project: "p", State: sandbox.Running}
	check(t, errors.Join(a.Sandboxes.InsertSandboxes(ctx, r), a.Sandboxes.InsertSandboxes(ctx, r))) // as when an answer is lost
	owner := func(claimant *DB) string {
		claimed, err := claimant.Fleet.ClaimSandbox(ctx, "x")
		check(t, err)
		return claimed.Node
	}
	check(t, a.Fleet.ReleaseSandbox(ctx, "x"))
	same(t, []any{b.Sandboxes.UpdateSandbox(ctx, &r), owner(b)}, nil, []any{errFenced, "a"})
	late := a.Fleet.self.fencingToken.Load()
	r.State = sandbox.Paused
	check(t, errors.Join(a.Sandboxes.CommitSandboxes(ctx, &r), a.Fleet.ReleaseSandbox(ctx, "x")))
	same(t, []any{owner(b), owner(a), a.Sandboxes.UpdateSandbox(ctx, &r)}, nil, []any{"b", "b", errFenced})
	check(t, b.Fleet.ReleaseSandbox(ctx, "x"))
	same(t, owner(a), nil, "a")

	// A write from before all that arrives now.
	now := a.Fleet.self.fencingToken.Swap(late)
	same[error](t, a.Sandboxes.UpdateSandbox(ctx, &r), nil, errFenced)
	a.Fleet.self.fencingToken.Store(now)
	r.State = sandbox.Ended
	check(t, a.Sandboxes.UpdateSandbox(ctx, &r))
	r.State = sandbox.Running
	same[error](t, a.Sandboxes.UpdateSandbox(ctx, &r), nil, errFenced)
}

func aLostNodeIsFreed(t *testing.T, url string) {
	a, b, ctx := openNode(t, url, "a", 0), openNode(t, url, "b", time.Hour), t.Context()
	running, resumed := sandbox.Record{ID: "running", Project: "p", State: sandbox.Running}, sandbox.Record{ID: "resumed", Project: "p", State: sandbox.Running, Snapshot: "pause"}
	check(t, errors.Join(a.Sandboxes.InsertSandboxes(ctx, running, resumed), a.Volumes.PutVolume(ctx, volume.Record{ID: "v", Project: "p"})))
	check(t, a.Sandboxes.AppendStep(ctx, &sandbox.Step{SandboxID: "resumed", Snapshot: "unshared"}, 9))
	for _, name := range []string{fleet.Volumes, fleet.Builds} {
		node, err := b.Fleet.Pin(ctx, "p", name, "a")
		same(t, node, err, "a")
	}
	for node, want := range map[string]bool{"a": true, "b": false} {
		declared, err := b.Fleet.DeclareLost(ctx, node)
		same(t, declared, err, want)
	}
	lost, err := a.Fleet.RenewLease(ctx, fleet.Load{}, nil)
	same(t, lost, errors.Join(err, b.Fleet.FreeLost(ctx)), true)
	all, err := b.Sandboxes.Sandboxes(ctx, sandbox.Query{})
	same(t, fmt.Sprint(all[0].State, all[0].Node, " ", all[1].State, all[1].EndReason), err, "paused endedlost")
	same(t, []error{a.Sandboxes.UpdateSandbox(ctx, &running), a.Sandboxes.UpdateSandbox(ctx, &resumed)}, nil, []error{errFenced, errFenced})
	steps, err := b.Sandboxes.Steps(ctx, "resumed", 0, 9)
	same(t, []any{steps[0].Snapshot, steps[0].Failure}, err, []any{"", sandbox.StepNodeLost})
	claimed, err := a.Fleet.ClaimSandbox(ctx, "resumed")
	same(t, claimed.Node, err, "")
	for name, want := range map[string]string{fleet.Volumes: "a", fleet.Builds: "b"} {
		node, err := b.Fleet.Pin(ctx, "p", name, "b")
		same(t, node, err, want)
	}
	same(t, errdefs.Is(b.Fleet.RemoveNode(ctx, "a", false), errdefs.Conflict), b.Fleet.RemoveNode(ctx, "a", true), true)
	members, err := b.Fleet.Members(ctx, nil)
	same(t, len(members), err, 1)
}

func aFollowerMissesNoEvent(t *testing.T, url string) {
	a, b, ctx := openNode(t, url, "a", time.Hour), openNode(t, url, "b", time.Hour), t.Context()
	const writers, each = 8, 40
	var all errgroup.Group
	for w := range writers {
		all.Go(func() (err error) {
			for i := 0; err == nil && i < each; i++ {
				_, readErr := a.Events.LastEvent(ctx)
				err = errors.Join(readErr, a.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: fmt.Sprint(w, "-", i), Project: "p"}))
			}
			return err
		})
	}
	written := make(chan error, 1)
	go func() { written <- all.Wait() }()
	seen, q := make(map[string]bool), events.Query{Project: "p", Limit: 1000}
	for last := false; !last; {
		last = len(written) > 0
		page, err := b.Events.Events(ctx, q)
		check(t, err)
		for _, e := range page {
			seen[e.SandboxID], q.After = true, e.Number
		}
	}
	same(t, len(seen), <-written, writers*each)
}

func onlyWhatNothingNeedsIsCollected(t *testing.T, url string) {
	s, ctx := openNode(t, url, "a", time.Hour), t.Context()
	check(t, s.Archive.PutArchiveKeys(ctx, chunkstore.KeyRecord{ID: "k", Wrapped: []byte{1}}))
	put := func(name string, needs ...string) error {
		objects := make(map[string]int64)
		for _, content := range []string{"shared", name} {
			object, _, err := s.Shared.ReserveObject(ctx, content, content+" of "+name)
			check(t, err)
			objects[object] = 10
		}
		return s.Shared.PutManifest(ctx, sharedstore.Manifest{Name: name, KeyID: "k", Contents: []byte{1}, Needs: needs}, objects)
	}
	check(t, errors.Join(put("images/i"), put("snapshots/kept", "images/i"), put("snapshots/dropped", "images/i"), s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: "kept"})))
	bytes, err := s.Shared.ManifestBytes(ctx, []string{"snapshots/kept", "snapshots/dropped"})
	same(t, bytes, err, 30)
	format, err := s.Shared.NewestFormat(ctx, []string{"snapshots/kept", "snapshots/unshared"})
	same(t, format, err, 0)
	check(t, s.Shared.PutManifest(ctx, sharedstore.Manifest{Name: "snapshots/new", KeyID: "k", Contents: []byte{1}, Details: sharedstore.Details{Format: 2}}, nil))
	format, err = s.Shared.NewestFormat(ctx, []string{"snapshots/kept", "snapshots/new"})
	same(t, format, err, 2)
	collect := func(grace time.Duration) (all []string) {
		for range 3 {
			check(t, s.Shared.CollectManifests(ctx, grace))
		}
		all, err := s.Shared.Garbage(ctx, nil)
		check(t, err)
		_, err = s.Shared.Garbage(ctx, all)
		check(t, err)
		return all
	}
	same(t, collect(time.Hour), nil, nil)
	same(t, collect(0), nil, []string{"snapshots/dropped of snapshots/dropped"})
	check(t, s.Sandboxes.DeleteSnapshot(ctx, "kept"))
	same(t, len(collect(0)), nil, 3)
	same[error](t, put("snapshots/late", "images/i"), nil, sharedstore.ErrCollected)
}

func aNodeReadsOnlyTheTemplatesThatHaveChanged(t *testing.T, url string) {
	ctx := t.Context()
	db := openNode(t, url, "a", time.Hour)
	since := func(revision int64, want string) int64 {
		t.Helper()
		changes, err := db.Templates.TemplateChanges(ctx, revision)
		check(t, err)
		var images []string
		for _, r := range changes.Records {
			images = append(images, r.Image)
		}
		slices.Sort(images)
		if got := fmt.Sprint(changes.IsAll, images, changes.Deleted); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
		return changes.Revision
	}
	put := func(name, image string) {
		check(t, db.Templates.PutTemplates(ctx, template.Record{Project: "p", Name: name, Image: image}))
	}
	put("kept", "1")
	put("moved", "2")
	put("deleted", "3")
	first := since(0, "true [1 2 3] []")
	put("moved", "4")
	put("moved", "5")
	check(t, db.Templates.DeleteTemplates(ctx, "p", "deleted"))
	latest := since(first, "false [5] [{p deleted}]")
	since(latest, "false [] []")

	// A node that is ahead of a restored database, or too far behind, reads all.
	since(latest+1, "true [1 5] []")
	check(t, db.durable.exec(ctx, `UPDATE revisions SET revision = revision + 10000`, nil))
	put("kept", "6")
	since(first, "true [5 6] []")
}
