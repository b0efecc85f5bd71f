package test

import (
	"context"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// trial is one sandbox, with a pause behind it and newer state in memory and on disk.
type trial struct {
	*box
	add func(*box, string) string
	// once is the sandbox through a client that does not try again.
	once *ramet.Sandbox
}

func (tr trial) checkWhole(b *box) {
	tr.t.Helper()
	equal(tr.t, []string{tr.add(b, ""), b.run("cat file")}, []string{"ab", "new"})
}

// operations each return a check of what must hold afterwards, given their error.
var operations = map[string]func(context.Context, trial) func(){
	"pause": func(ctx context.Context, tr trial) func() {
		_, err := tr.once.Pause(ctx, ramet.PauseOptions{})
		return func() {
			if _, answered := err.(*ramet.Error); answered || err == nil { //nolint:errorlint // It is never wrapped.
				equal(tr.t, tr.describe().State == ramet.Paused, err == nil)
			}
			tr.checkWhole(tr.box)
		}
	},
	"snapshot": func(ctx context.Context, tr trial) func() {
		_, err := tr.once.Snapshot(ctx, ramet.SnapshotOptions{Name: "taken"})
		return func() {
			if _, missing := tr.server.GetSnapshot(ctx, "taken"); err == nil || missing == nil {
				tr.checkWhole(tr.server.box(ramet.CreateOptions{Snapshot: "taken"}))
				must(tr.t, tr.server.DeleteSnapshot(ctx, "taken"))
			}
			tr.checkWhole(tr.box)
		}
	},
	"fork": func(ctx context.Context, tr trial) func() {
		_, err := tr.once.Fork(ctx, ramet.ForkOptions{Count: 2})
		return func() {
			running, listErr := tr.server.List(ctx, ramet.Running)
			must(tr.t, listErr)
			equal(tr.t, len(running) == 3 || (err != nil && len(running) == 1), true)
			for _, sandbox := range running {
				tr.checkWhole(&box{t: tr.t, server: tr.server, sandbox: sandbox})
			}
		}
	},
	"collection": func(ctx context.Context, tr trial) func() {
		err := tr.once.Delete(ctx)
		for err == nil && len(glob(tr.server.dataDir+"/snapshots/sn*")) > 1 && tr.server.Health(ctx) == nil {
			time.Sleep(time.Millisecond)
		}
		return func() {
			_, gone := tr.server.Get(bounded(tr.t), tr.sandbox.ID)
			equal(tr.t, err != nil || ramet.Is(gone, ramet.NotFound), true)
			equal(tr.t, tr.add(tr.server.box(ramet.CreateOptions{Snapshot: "older"}), ""), "a") // It shares their layers.
		}
	},
}

// atEachStep harms an operation at one step after the other, until it has no more.
// Outside the soak tier it takes every seventh, from one that the seed chooses.
func atEachStep(t *testing.T, harmed harm) {
	for name, operate := range operations {
		t.Run(name, func(t *testing.T) {
			s := startServerProcess(t, "--pool", "0")
			first := s.box(usual)
			add := first.remember()
			add(first, "a")
			first.snapshot("older")
			stride := scaled(7, 1)
			for target := int(seed()) % stride; ; target += stride {
				tr := trial{box: s.box(ramet.CreateOptions{Snapshot: "older"}), add: add}
				s.deleteAllBut(tr.sandbox.ID)
				tr.pause()
				add(tr.box, "b")
				tr.run("echo new >file")
				if !tr.harm(target, harmed, operate) {
					equal(t, target > 0, true)
					must(t, s.stop()) // After a failed sync, only the next start can tell whether a record survived.
					s.startProcess("--pool", "0")
					return
				}
			}
		})
	}
}

// harm reports whether the operation had that many steps.
func (tr trial) harm(target int, harmed harm, operate func(context.Context, trial) func()) bool {
	s := tr.server
	client := ramet.NewClient(ramet.Config{URL: s.url, APIKey: adminKey, RetryFor: -1})
	defer client.Close()
	tr.once = client.Sandbox(tr.sandbox.ID)
	stop := s.trace(harmed, target)
	check := operate(bounded(tr.t), tr)
	name := stop()
	reached := name != ""
	tr.t.Log(target, name)
	if reached && harmed == kill {
		_ = s.stop() // It has been killed.
		s.startProcess("--pool", "0")
	}
	check()
	return reached
}

func (s *testServer) deleteAllBut(id string) {
	all, err := s.List(bounded(s.t), ramet.AnyState)
	must(s.t, err)
	for _, sandbox := range all {
		if sandbox.ID != id && sandbox.State != ramet.Ended {
			must(s.t, sandbox.Delete(bounded(s.t)))
		}
	}
	eventually(s.t, "nothing else is left", func() bool { return len(machinesOf(s.dataDir)) == 1 })
}

func TestServerKilledAtEachStep(t *testing.T) { atEachStep(t, kill) }

func TestDiskFullFromEachStep(t *testing.T) { atEachStep(t, noSpace) }
