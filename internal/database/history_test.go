package database

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
)

func forgettingKeepsWhatIsRecentOrUndelivered(t *testing.T, open func() *DB) {
	s, ctx, now := open(), t.Context(), time.Now()
	check(t, s.Events.InsertWebhook(ctx, events.Webhook{ID: "w", Project: "told", Sealed: []byte{1}}))
	for i := range 450 {
		check(t, s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: fmt.Sprint(i), Project: map[bool]string{false: "p", true: "told"}[i < 3]}))
	}
	due, err := s.Events.Deliveries(ctx, "w", 10)
	check(t, err)
	due[1].Failure = "given up"
	check(t, s.Events.SettleDeliveries(ctx, "w", due[:2]))
	left := func() (ids string) {
		for _, project := range []string{"told", "p"} {
			all, err := s.Events.Events(ctx, events.Query{Project: project, Limit: 3})
			check(t, err)
			for _, e := range all {
				ids += e.SandboxID + " "
			}
		}
		webhooks, err := s.Events.Webhooks(ctx, "told")
		check(t, err)
		return fmt.Sprint(ids, "pending ", webhooks[0].Pending, ", given up ", webhooks[0].GivenUp)
	}
	for _, step := range []struct {
		before time.Duration
		want   string
	}{{-time.Hour, "0 1 2 3 4 5 pending 1, given up 1"}, {time.Hour, "2 449 pending 1, given up 0"}} {
		check(t, s.Events.ForgetEvents(ctx, now.Add(step.before)))
		if left() != step.want {
			t.Fatal(left())
		}
	}

	old := now.AddDate(0, 0, -9)
	_, err = s.Audit.AppendAudit(ctx, []audit.Entry{{At: old}, {At: now, Actor: "recent"}}, false)
	check(t, err)
	subject := usage.Subject{Project: "p", ID: "x"}
	check(t, s.Usage.AddUsage(ctx, []usage.Entry{{Day: usage.Day(old), Subject: subject}, {Day: usage.Day(now), Subject: subject}}, nil))
	check(t, s.Audit.ForgetAudit(ctx, now.Add(-time.Hour)))
	check(t, s.Usage.ForgetUsage(ctx, now))
	entries, _ := s.Audit.Audit(ctx, audit.Query{Before: 9, Limit: 9})
	days, _ := s.Usage.Usage(ctx, usage.Query{By: usage.ByDay, To: "9", Limit: 9})
	if len(entries) != 1 || entries[0].Actor != "recent" || len(days) != 1 || days[0].Key != usage.Day(now) {
		t.Fatal(entries, days)
	}
}

func TestABackupFollowsTheMachine(t *testing.T) {
	kept := func(id, machine, replaces string) sandbox.BackupCopy {
		return sandbox.BackupCopy{Record: sandbox.Record{ID: id, MachineID: machine, Snapshot: "of " + machine}, Replaces: replaces}
	}
	ctx := t.Context()
	s, err := Open(ctx, t.TempDir()+"/db")
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close() //nolint:errcheck // The test has ended.
	// Each has its machine and its last pause, and then what the backup must hold.
	cases := map[string][3]string{
		"promoted": {"heir", "", "of heir"}, "resumed": {"m2", "pause", "pause"}, "cycled": {"m3", "newer", "newer"}, "rewound": {"m4", "older", "of m1"}, "new": {"m5", "", ""},
	}
	for id, c := range cases {
		err = errors.Join(err, s.Sandboxes.InsertSandboxes(ctx, sandbox.Record{ID: id, Project: "p", State: sandbox.Running, MachineID: c[0], Snapshot: c[1]}))
	}
	file := t.TempDir() + "/copy"
	_, copyErr := s.CopyTo(ctx, file, []sandbox.BackupCopy{kept("promoted", "loser", ""), kept("child", "heir", ""), kept("cycled", "m0", "older"), kept("rewound", "m1", "older")})
	copied, openErr := Open(ctx, file)
	if err := errors.Join(err, copyErr, openErr); err != nil {
		t.Fatal(err)
	}
	defer copied.Close() //nolint:errcheck // The test has ended.
	for id, c := range cases {
		if r, err := copied.Sandboxes.Sandbox(ctx, "p", id); err != nil || r.Snapshot != c[2] || (r.State == sandbox.Paused) != (c[2] != "") {
			t.Errorf("%s is %s on %q: %v", id, r.State, r.Snapshot, err)
		}
	}
}
