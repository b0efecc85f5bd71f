package engine_test

import (
	"testing"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

func TestADeadlineThatACallerHasSetEndsABusySandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		command := begin(func() (string, error) { return n.TryShell(box.ID, "sleep 600") })

		outlives(t, n, box.ID, time.Minute)

		hasEnded(t, n, box.ID, sandbox.Expired)
		Contains(t, ErrorOf(command.wait()).Error(), "its time to live ran out")
		Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.SandboxEnded, "expired")
	})
}

func TestUseHoldsOffTheDefaultDeadline(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		forgotten := n.Create(sandbox.CreateRequest{})
		busy := n.Create(sandbox.CreateRequest{})

		Equal(t, n.Shell(busy.ID, "sleep 400; echo done"), "done\n")

		hasEnded(t, n, forgotten.ID, sandbox.Expired)
		outlives(t, n, busy.ID, time.Minute)
	})
}

func TestAPersistentSandboxPausesAtItsDeadline(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: 10 * time.Second, Persistent: true})
		mark(n, box.ID, "kept")

		outlives(t, n, box.ID, 10*time.Second)
		isPaused(t, n, box.ID, sandbox.Expired)

		hasMark(t, n, box.ID, "kept")
		outlives(t, n, box.ID, 10*time.Second)
	})
}

func TestAResumeStartsTheTimeToLiveAnew(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{TTL: 10 * time.Second}).ID)
		n.Sleep(time.Minute)

		Must(t, ErrorOf(n.Lifecycle.Resume(t.Context(), Project, box.ID, lifecycle.ResumeRequest{TTL: 20 * time.Second})))

		outlives(t, n, box.ID, 20*time.Second)
		isPaused(t, n, box.ID, sandbox.Expired)
	})
}

func TestAnIdleSandboxIsPausedOrDeleted(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		pauses := n.Create(sandbox.CreateRequest{Idle: sandbox.Idle{After: 10 * time.Second, FilesOnly: true}})
		ends := n.Create(sandbox.CreateRequest{Idle: sandbox.Idle{After: 10 * time.Second, Delete: true}})
		mark(n, pauses.ID, "kept")

		n.Shell(pauses.ID, "sleep 30")
		hasEnded(t, n, ends.ID, sandbox.Expired)

		outlives(t, n, pauses.ID, 10*time.Second)
		isPaused(t, n, pauses.ID, sandbox.Unused)
		hasMarkInFilesOnly(t, n, pauses.ID, "kept")
	})
}

func TestMeasuringDoesNotKeepASandboxAwake(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Idle: sandbox.Idle{After: 10 * time.Second}})
		n.Shell(box.ID, fill("data", 3))
		n.Sleep(6 * time.Second)

		metrics, err := n.Monitor.Measure(t.Context(), Project, box.ID)

		Must(t, err)
		Equal(t, metrics.DiskBytes, 3*mib)
		outlives(t, n, box.ID, 4*time.Second)
	})
}

func TestAPausedSandboxIsDeletedWhenItHasSaid(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Idle: sandbox.Idle{DeletePausedAfter: time.Minute}})
		n.Pause(box.ID)
		n.Sleep(30 * time.Second)
		n.Resume(box.ID)
		n.Pause(box.ID)
		n.Restart()

		outlives(t, n, box.ID, time.Minute)

		hasEnded(t, n, box.ID, sandbox.Expired)
		Contains(t, n.Record(box.ID).EndDetail, "it was paused for 1m0s")
	})
}

func TestAFailedPauseAtTheDeadlineIsTriedAgain(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Second, Persistent: true})
		mark(n, box.ID, "kept")
		repair := n.Faults.Fail("Snapshots.Put", ErrInjected)
		n.Sleep(time.Second)
		repair()

		outlives(t, n, box.ID, time.Minute)

		hasMark(t, n, box.ID, "kept")
	})
}

func TestUpdateMovesTheDeadline(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Second})
		update := func(update settings.Update) sandbox.Record {
			record, err := n.Settings.Update(t.Context(), Project, box.ID, update)
			Must(t, err)
			return record
		}

		Equal(t, update(settings.Update{TTL: sandbox.NoTTL}).Deadline, time.Time{})
		n.Sleep(time.Minute)
		update(settings.Update{TTL: 20 * time.Second})
		update(settings.Update{TTL: time.Second, OnlyLonger: true})

		outlives(t, n, box.ID, 20*time.Second)
	})
}

func TestUpdateChangesAPausedSandboxAndLeavesItPaused(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		update := func(update settings.Update) error {
			return ErrorOf(n.Settings.Update(t.Context(), Project, box.ID, update))
		}

		Refused(t, update(settings.Update{TTL: -time.Second}), errdefs.Invalid, "ttl_ms")
		Refused(t, update(settings.Update{Labels: map[string]string{"": ""}}), errdefs.Invalid, "labels")
		Refused(t, update(settings.Update{Idle: &sandbox.Idle{Delete: true}}), errdefs.Invalid, "idle.action")
		Refused(t, update(settings.Update{DeletePausedAfter: new(-time.Second)}), errdefs.Invalid, "delete_paused_after_ms")
		Must(t, update(settings.Update{Labels: map[string]string{"a": "b"}, Idle: &sandbox.Idle{After: time.Hour}}))
		Must(t, update(settings.Update{DeletePausedAfter: new(10 * time.Second)}))

		Equal(t, n.Record(box.ID).Labels, map[string]string{"a": "b"})
		Equal(t, n.Record(box.ID).Idle, sandbox.Idle{After: time.Hour, DeletePausedAfter: 10 * time.Second})
		outlives(t, n, box.ID, 10*time.Second)
	})
}
