package test

import (
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

func TestIdleAndPausedSandboxesGo(t *testing.T) {
	s := startServerProcess(t)
	second := time.Second * slowdown
	forever := s.box(ramet.CreateOptions{TTL: 2 * second})
	cleared, err := forever.sandbox.SetTTL(bounded(t), ramet.NoTTL)
	equal(t, []any{cleared.ExpiresAt.IsZero(), err}, []any{true, nil})
	deleted := s.box(ramet.CreateOptions{Idle: ramet.Idle{After: second, Delete: true}})
	purged, spared := s.box(ramet.CreateOptions{Idle: ramet.Idle{After: second, DeletePausedAfter: 2 * second}}), s.box(ramet.CreateOptions{Idle: ramet.Idle{DeletePausedAfter: second}})
	spared.pause()
	must(t, errorOf(spared.sandbox.SetIdle(bounded(t), ramet.Idle{})))

	// A silent command keeps it running, and so does traffic on a port. A process in the background does not.
	b := s.box(ramet.CreateOptions{History: &ramet.History{}, Network: ramet.Network{Wake: true}})
	v, machine := b.serveApp("127.0.0.1", 8000, nil), b.describe().MachineID
	must(t, errorOf(b.sandbox.SetIdle(bounded(t), ramet.Idle{After: 2 * second})))
	b.run("sleep " + itoa(3*int(slowdown)))
	for start := time.Now(); time.Since(start) < 3*second; time.Sleep(100 * time.Millisecond) {
		contains(t, v.get("/", v.token()...), "200")
	}
	equal(t, []any{b.describe().State, b.describe().MachineID}, []any{ramet.Running, machine})
	s.kill()
	s.startProcess()
	eventually(t, "it is paused", func() bool { return strings.HasPrefix(b.describe().Notice, "it was idle for") })
	contains(t, v.get("/", v.token()...), "200")

	contains(t, s.awaitEnd(deleted.sandbox.ID).EndDetail, "it was idle for")
	contains(t, s.awaitEnd(purged.sandbox.ID).EndDetail, "it was paused for")
	equal(t, []ramet.State{spared.describe().State, forever.describe().State}, []ramet.State{ramet.Paused, ramet.Running})
	forever.pause()
	forever.run("true")
	equal(t, []bool{forever.describe().ExpiresAt.IsZero(), forever.fork(1)[0].sandbox.ExpiresAt.IsZero()}, []bool{true, true})
	refused(t, errorOf(forever.sandbox.SetIdle(bounded(t), ramet.Idle{Delete: true})), ramet.InvalidArgument, "needs after_ms")
}

// A delete that finds a record before its machine is there must not leave that running, unlisted.
func TestDeleteDuringACreateOrAFork(t *testing.T) {
	s, ctx := startServer(t), bounded(t)
	parent := s.box(usual)
	made := make(chan []*ramet.Sandbox)
	go func() {
		var all []*ramet.Sandbox
		for range 5 {
			children, err := parent.sandbox.Fork(ctx, ramet.ForkOptions{Count: 3})
			one, createErr := s.Create(ctx, usual)
			if all = append(append(all, children...), one); err != nil || createErr != nil {
				t.Error(err, createErr)
			}
		}
		made <- all
	}()
	var all []*ramet.Sandbox
	for last := false; !last; {
		select {
		case all = <-made:
			last = true
		default:
		}
		listed, err := s.List(ctx, ramet.Running)
		must(t, err)
		for _, each := range listed {
			if each.ID != parent.sandbox.ID {
				must(t, each.Delete(ctx))
			}
		}
	}
	for _, each := range all {
		refused(t, errorOf(each.Run(ctx, "true")), ramet.NotFound, "")
	}
}
