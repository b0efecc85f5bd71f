package database

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/network/traffic"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/quota"
	"ramet/internal/project/secrets"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

func listsMatchAModel(outer *testing.T, open func() *DB) {
	s, ctx, random := open(), outer.Context(), rand.New(rand.NewPCG(1, 2))
	pick := func(of ...string) string { return of[random.IntN(len(of))] }
	var all []sandbox.Record
	for i := range 120 {
		r := sandbox.Record{ID: fmt.Sprint("id", i), Project: pick("p", "q"), State: sandbox.Running, Template: pick("base", "app:v1", "app"), Group: pick("", "g"), CreatedAt: time.Unix(int64(i+1), 0)}
		r.Labels = map[string]string{pick("a", "é'"): pick("1", "\"2")}
		check(outer, s.Sandboxes.InsertSandboxes(ctx, r))
		r.State, r.Labels["b"] = sandbox.State(pick("running", "paused", "ended")), pick("1", "%")
		check(outer, s.Sandboxes.UpdateSandbox(ctx, &r))
		all = append(all, r)
	}
	rapid.Check(outer, func(t *rapid.T) {
		draw := func(of ...string) string { return rapid.SampledFrom(of).Draw(t, "field") }
		q := sandbox.Query{
			Project: "p", State: sandbox.State(draw("", "running", "ended")), Group: draw("", "g"), Template: draw("", "app", "app:v1"), Limit: rapid.IntRange(1, 50).Draw(t, "limit"),
			Labels: rapid.MapOfN(rapid.SampledFrom([]string{"a", "é'", "b"}), rapid.SampledFrom([]string{"1", "\"2", "%"}), 0, 2).Draw(t, "labels"),
			Live:   rapid.Bool().Draw(t, "live"), OldestFirst: rapid.Bool().Draw(t, "oldest"), Since: time.Unix(rapid.Int64Range(1, 60).Draw(t, "since"), 0),
		}
		var want, got []string
		for _, r := range all {
			matches := r.Project == "p" && cmp.Or(q.State, r.State) == r.State && cmp.Or(q.Group, r.Group) == r.Group && strings.HasPrefix(r.Template, q.Template) &&
				(!q.Live || r.State != sandbox.Ended) && !r.CreatedAt.Before(q.Since)
			for name, value := range q.Labels {
				matches = matches && r.Labels[name] == value
			}
			if matches {
				want = append(want, r.ID)
			}
		}
		if !q.OldestFirst {
			slices.Reverse(want)
		}
		for {
			page, err := s.Sandboxes.Sandboxes(ctx, q)
			check(outer, err)
			if len(page) == 0 {
				break
			}
			for _, r := range page {
				got, q.After = append(got, r.ID), r.ID
			}
		}
		if !slices.Equal(got, want) {
			t.Fatal(got, want)
		}
	})
}

func conflictsAreNamed(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	first := sandbox.Record{ID: "a", Project: "p", Name: "n", IdempotencyKey: "k", State: sandbox.Running}
	check(t, s.Sandboxes.InsertSandboxes(ctx, first))
	check(t, s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: "s", Project: "p", Name: "n"}))
	for cause, err := range map[string]error{
		"sandbox of this name":  s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "b", Project: "p"}, sandbox.Record{ID: "c", Project: "p", Name: "n"}),
		"Idempotency-Key":       s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "d", Project: "p", IdempotencyKey: "k"}),
		"has come first":        s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "e", Project: "p", Name: "free", IdempotencyKey: "k"}),
		"of this name already":  s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "f", Project: "p", Name: "n", IdempotencyKey: "free"}),
		"snapshot of this name": s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: "t", Project: "p", Name: "n"}),
	} {
		if !errdefs.Is(err, errdefs.Conflict) || !strings.Contains(err.Error(), cause) {
			t.Error(cause, err)
		}
	}
	for _, id := range []string{"b", "\x00\xff", "' OR true --"} {
		if _, err := s.Sandboxes.Sandbox(ctx, "p", id); !errdefs.Is(err, errdefs.NotFound) {
			t.Error(id, err)
		}
	}
	check(t, s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: "t", Project: "p", Name: "n", Replaces: "s"}))
	first.State = sandbox.Ended
	check(t, s.Sandboxes.CommitSandboxes(ctx, &first))
	check(t, s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: "c", Project: "p", Name: "n"}))
}

func snapshotsInUse(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	r := sandbox.Record{
		ID: "a", Project: "p", State: sandbox.Paused, Snapshot: "pause", Lineage: []sandbox.ForkPoint{{Snapshot: "point"}}, History: sandbox.Retention{Steps: 2},
		Mounts: []sandbox.Mount{{VolumeID: "v"}}, PausedAt: time.Unix(1, 0), Idle: sandbox.Idle{DeletePausedAfter: time.Second},
	}
	check(t, errors.Join(s.Sandboxes.InsertSandboxes(ctx, r, sandbox.Record{ID: "b", Project: "q", Snapshot: "other"}), s.Sandboxes.UpdateSandbox(ctx, &r)))
	for _, id := range []string{"named1", "named2"} {
		check(t, s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: id, Project: "p"}))
	}
	for i := range 3 {
		check(t, s.Sandboxes.AppendStep(ctx, &sandbox.Step{SandboxID: "a", ProcessID: fmt.Sprint(i), Snapshot: fmt.Sprint("step", i), Command: "\x00"}, 2))
	}
	same(t, errdefs.Is(s.Sandboxes.AppendStep(ctx, &sandbox.Step{SandboxID: "a", ProcessID: "2"}, 2), errdefs.Conflict), nil, true)
	check(t, errors.Join(s.Sandboxes.SettleStep(ctx, sandbox.Step{SandboxID: "a", Number: 2, Snapshot: "step2", Bytes: 7}), s.Sandboxes.AbandonUnsettledSteps(ctx)))
	for project, want := range map[string]string{"p": "[named1 named2 pause point step2]", "": "[named1 named2 other pause point step2]"} {
		names, err := s.Sandboxes.SnapshotsInUse(ctx, project)
		same(t, fmt.Sprint(slices.Sorted(slices.Values(names))), err, want)
	}
	page, err := s.Sandboxes.Snapshots(ctx, sandbox.Query{Project: "p", Limit: 1})
	check(t, err)
	page, err = s.Sandboxes.Snapshots(ctx, sandbox.Query{Project: "p", Limit: 5, After: page[0].Cursor})
	same(t, []any{len(page), page[0].ID}, err, []any{1, "named1"})
	users, err := s.Volumes.SandboxesWithVolume(ctx, "v")
	same(t, users, err, []string{"a"})
	due, err := s.Sandboxes.SandboxesToPurge(ctx, time.Unix(2, 0))
	same(t, len(due), err, 1)
	held, err := s.Usage.Holdings(ctx)
	same(t, slices.ContainsFunc(held, func(h usage.Holding) bool { return h.ID == "a" && len(h.Snapshots) == 2 }), err, true)
	r.State = sandbox.Ended
	check(t, s.Sandboxes.UpdateSandbox(ctx, &r))
	steps, err := s.Sandboxes.Steps(ctx, "a", 0, 9)
	same(t, len(steps), err, 0)
}

func eventsFollowChanges(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	r := sandbox.Record{ID: "a", Project: "p", Template: "base", State: sandbox.Running}
	check(t, s.Sandboxes.InsertSandboxes(ctx, r))
	check(t, s.Events.InsertWebhook(ctx, events.Webhook{ID: "w", Project: "p", Types: []string{"sandbox.created", "sandbox.ended"}, Sealed: []byte{1}}))
	for _, change := range []func(){
		func() { r.State, r.Cause, r.Notice = sandbox.Paused, sandbox.Unused, "why" }, func() { r.State, r.Cause, r.MachineID = sandbox.Running, sandbox.Used, "m" },
		func() { r.MachineID, r.Cause = "n", sandbox.Rewound }, func() { r.CPUs = 3 }, func() { r.TTL = 1 }, func() { r.State, r.EndReason, r.EndDetail = sandbox.Ended, sandbox.Lost, "so" },
	} {
		change()
		check(t, s.Sandboxes.UpdateSandbox(ctx, &r))
	}
	check(t, errors.Join(s.Sandboxes.InsertSnapshot(ctx, sandbox.SnapshotRecord{ID: "s", Project: "p"}), s.Sandboxes.DeleteSnapshot(ctx, "s")))
	told := func(q events.Query) (lines []string) {
		q.Project, q.Limit = "p", 99
		all, err := s.Events.Events(ctx, q)
		check(t, err)
		for _, e := range all {
			lines = append(lines, strings.TrimSpace(fmt.Sprintln(e.Number, e.Type, e.Reason, e.Detail)))
		}
		return lines
	}
	same(t, told(events.Query{}), nil, []string{
		"1 sandbox.created requested from base", "2 sandbox.paused idle why", "3 sandbox.resumed used", "4 sandbox.replaced rewound",
		"5 sandbox.resized requested to 3 CPUs, 0 MiB of memory and 0 MiB of disk", "6 sandbox.ended lost so", "7 snapshot.created requested", "8 snapshot.deleted requested",
	})
	same(t, told(events.Query{SandboxID: "a", After: 1, Types: []string{"sandbox.created", "sandbox.resumed"}}), nil, []string{"3 sandbox.resumed used"})
	due, err := s.Events.Deliveries(ctx, "w", 9)
	same(t, []any{len(due), due[0].Number}, err, []any{1, int64(6)})
	check(t, errors.Join(s.Events.RenewDeliveries(ctx, "w"), s.Events.DeleteWebhook(ctx, "w")))
	due, err = s.Events.Deliveries(ctx, "w", 9)
	same(t, len(due), err, 0)
}

func settingsReadBack(t *testing.T, open func() *DB) {
	s, ctx, at := open(), t.Context(), time.UnixMicro(1_700_000_000_123_456).UTC()
	key, group := apikey.Key{ID: "k", Hash: "h", Project: "p", Admin: true, Scope: apikey.All, CreatedAt: at}, sandbox.Group{ID: "g", Project: "p", Lease: time.Hour, CreatedAt: at}
	secret := secrets.Record{Secret: secrets.Secret{Project: "p", Name: "S", CreatedAt: at, UpdatedAt: at, Version: 2}, Sealed: []byte{0, 255}}
	disk, saved := volume.Record{ID: "v", Project: "p", Name: "v", CreatedAt: at}, artifact.Record{ID: "a", Project: "p", Bytes: 5, CreatedAt: at}
	entry := traffic.Entry{Destination: traffic.Destination{Outcome: traffic.Allowed, Port: 443}, Amount: traffic.Amount{Count: 1, Sent: 1 << 40}, FirstAt: at, LastAt: at}
	check(t, errors.Join(s.Keys.InsertKey(ctx, key), s.Artifacts.InsertArtifact(ctx, saved)))
	for round := range 2 { // The second replaces the first.
		group.Ending, disk.SizeMiB = round == 1, round
		check(t, errors.Join(
			s.Sandboxes.PutGroup(ctx, group), s.Secrets.PutSecret(ctx, secret), s.Volumes.PutVolume(ctx, disk), s.Quotas.PutQuota(ctx, "p", quota.Quota{VolumeMiB: round}), s.Network.PutCeiling(ctx, "p", controller.Ceiling{PrivatePorts: round == 1}),
			s.Templates.PutTemplates(ctx, template.Record{Project: "p", Name: "t", Bytes: int64(round)}), s.Network.AddTraffic(ctx, "a", []traffic.Entry{entry, entry}),
			s.Images.PutImage(ctx, imagecache.Record{Project: "p", Reference: "a", Layers: round}), s.Images.PutImage(ctx, imagecache.Record{Project: "p", Reference: "B"}),
		))
	}
	if s.Fleet != nil {
		_, err := s.Fleet.Pin(ctx, "p", fleet.Volumes, s.dialect.nodeName())
		check(t, err)
	}
	entry.Count, entry.Sent, saved.Number = 4, 4<<40, 1
	result := func(value any, err error) any { check(t, err); return value }
	same(t, []any{
		result(s.Keys.Keys(ctx)), result(s.Sandboxes.Groups(ctx, "g")), result(s.Sandboxes.Groups(ctx, "")), result(s.Secrets.Secrets(ctx, "p", "")), result(s.Volumes.Volumes(ctx)), result(s.Quotas.Quotas(ctx)), result(s.Network.Ceilings(ctx)),
		result(s.Templates.Templates(ctx)), result(s.Network.Traffic(ctx, "a")), result(s.Images.Images(ctx, "p", "", 9)), result(s.Artifacts.Artifacts(ctx, artifact.Query{Project: "p", Limit: 9})),
	}, nil, []any{
		[]apikey.Key{key}, []sandbox.Group{group}, []sandbox.Group{group}, []secrets.Record{secret}, []volume.Record{disk}, map[string]quota.Quota{"p": {VolumeMiB: 1}}, map[string]controller.Ceiling{"p": {PrivatePorts: true}},
		[]template.Record{{Project: "p", Name: "t", Bytes: 1}}, []traffic.Entry{entry}, []imagecache.Record{{Project: "p", Reference: "B"}, {Project: "p", Reference: "a", Layers: 1}}, []artifact.Record{saved},
	})
	count, bytes, err := s.Artifacts.ArtifactTotals(ctx, "p")
	same(t, []int64{count, bytes}, err, []int64{1, 5})
}

func usageAddsUp(t *testing.T, open func() *DB) {
	s, ctx, at := open(), t.Context(), time.UnixMicro(5).UTC()
	for id, team := range map[string]string{"a": "x", "b": "Y"} {
		check(t, s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: id, Project: "p", State: sandbox.Running, Resources: sandbox.Resources{CPUs: 2}, Labels: map[string]string{"team": team}}))
		for range 2 {
			check(t, s.Usage.AddUsage(ctx, []usage.Entry{{Day: "2026-01-01", Subject: usage.Subject{ID: id}, Amounts: usage.Amounts{CPUSeconds: 0.25, SentBytes: 1 << 40}}}, []usage.Mark{{MachineID: "m", At: at}}))
		}
	}
	each := usage.Amounts{CPUSeconds: 0.5, SentBytes: 2 << 40}
	rows, err := s.Usage.Usage(ctx, usage.Query{Project: "p", To: "9", By: usage.ByLabel, Label: "team", Limit: 9})
	same(t, rows, err, []usage.Row{{Key: "Y", Amounts: each}, {Key: "x", Amounts: each}})
	rows, err = s.Usage.Usage(ctx, usage.Query{To: "9", By: usage.BySubject, Labels: map[string]string{"team": "x"}, Limit: 9})
	same(t, rows, err, []usage.Row{{Key: "a", Amounts: each}})
	marks, err := s.Usage.UsageMarks(ctx)
	same(t, marks, err, []usage.Mark{{MachineID: "m", At: at}})
	counts, err := s.Sandboxes.CountSandboxes(ctx)
	same(t, counts, err, []StateCount{{"p", "running", 2}})
	use, err := s.Quotas.Running(ctx, "p")
	same(t, use, err, quota.Use{Sandboxes: 2, CPUs: 4})
	_, err = s.Audit.AppendAudit(ctx, []audit.Entry{{Project: "p", Target: "/sandboxes/a/\xff"}, {Project: "p", Target: "/keys"}}, true)
	check(t, err)
	entries, err := s.Audit.Audit(ctx, audit.Query{Project: "p", About: "/a/", Before: 9, Limit: 9})
	same(t, len(entries), err, 1)
}
