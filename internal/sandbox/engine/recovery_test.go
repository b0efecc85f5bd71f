package engine_test

import (
	"syscall"
	"testing"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

func TestSandboxesOutliveTheServer(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		expires := n.Create(sandbox.CreateRequest{TTL: 10 * time.Second})
		build := n.Create(sandbox.CreateRequest{Source: sandbox.Source{Template: sandbox.BuildLabel}, Spec: &sandbox.TemplateSpec{Image: "/images/step"}})
		mark(n, box.ID, "kept")
		n.Background(box.ID, "sleep 10; echo meanwhile > log")

		n.Crash()
		n.Sleep(20 * time.Second)
		n.Start()

		hasMark(t, n, box.ID, "kept")
		Equal(t, n.Shell(box.ID, "cat log"), "meanwhile\n")
		hasEnded(t, n, expires.ID, sandbox.Expired)
		hasEnded(t, n, build.ID, sandbox.Deleted)
		outlives(t, n, box.ID, 40*time.Second)
	}, withPool(2))
}

func TestAStoppingServerEndsItsRequestsAndTakesNoMore(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		command := begin(func() (string, error) { return n.TryShell(box.ID, "sleep 60") })
		queued := beginCreate(t, n, Project, sandbox.CreateRequest{})
		stopped := n.Engine

		n.Stop()

		Refused(t, ErrorOf(command.wait()), errdefs.Stopping, "run on")
		Refused(t, ErrorOf(queued.wait()), errdefs.Stopping, "run on")
		Refused(t, stopped.Lifecycle.Delete(t.Context(), Project, box.ID), errdefs.Stopping, "run on")
		Refused(t, stopped.Pools.Ready(), errdefs.Stopping, "run on")
		n.Start()
		isRunning(t, n, box.ID)
	}, withMaxSandboxes(1))
}

func TestAMachineThatDiesEndsItsSandboxWithTheReason(t *testing.T) {
	for reason, fail := range map[sandbox.Reason]func(*Machine){
		sandbox.Lost:        func(m *Machine) { m.Die(sandbox.Death{}) },
		sandbox.OutOfMemory: func(m *Machine) { m.Die(sandbox.Death{OutOfMemory: true}) },
		sandbox.GuestFailed: (*Machine).SendGarbage,
	} {
		t.Run(string(reason), func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := n.Create(sandbox.CreateRequest{})

				fail(n.Machine(box.ID))
				n.Settle()

				hasEnded(t, n, box.ID, reason)
				Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.SandboxEnded, string(reason))
				n.Delete(box.ID)
				Contains(t, n.Record(box.ID).EndDetail, "after it had ended ("+string(reason)+")")
			})
		})
	}
}

func TestAMachineThatDiedWithoutAServerIsFoundLost(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Stop()
		n.Machine(box.ID).Die(sandbox.Death{Cause: "its kernel panicked"})

		n.Start()

		hasEnded(t, n, box.ID, sandbox.Lost)
		Equal(t, n.Record(box.ID).EndDetail, "its kernel panicked")
	})
}

func TestAHistorySurvivesACrashUntilTheDeadline(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := n.Create(sandbox.CreateRequest{History: &sandbox.Retention{}, TTL: time.Hour})
				mark(n, box.ID, "stepped")
				n.Settle()

				crash(n, box.ID)
				n.Settle()

				Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.StateLost, "went back")
				n.Resume(box.ID)
				hasMark(t, n, box.ID, "stepped")

				crash(n, box.ID)
				n.Sleep(50 * time.Minute)
				isPaused(t, n, box.ID, sandbox.Lost)
				n.Sleep(11 * time.Minute)
				hasEnded(t, n, box.ID, sandbox.Expired)
			})
		})
	}
}

func TestNoCallSucceedsOnLostStateUntilAResumeAcceptsIt(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		ctx := t.Context()
		plain := n.Create(sandbox.CreateRequest{})
		box := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "saved")
		n.Pause(box.ID)
		mark(n, box.ID, "unsaved")

		n.Reboot()

		hasEnded(t, n, plain.ID, sandbox.Lost)
		isPaused(t, n, box.ID, sandbox.Lost)
		for _, err := range []error{
			ErrorOf(n.TryShell(box.ID, "true")),
			ErrorOf(n.Lifecycle.Pause(ctx, Project, box.ID, sandbox.WithMemory)),
			ErrorOf(n.Branches.Fork(ctx, Project, sandbox.ForkRequest{ParentID: box.ID, Count: 1})),
			ErrorOf(n.Snapshots.Take(ctx, Project, snapshots.Request{SandboxID: box.ID})),
		} {
			Refused(t, err, errdefs.StateLost, "went back to its last save")
		}
		n.Resume(box.ID)
		hasMark(t, n, box.ID, "saved")
	})
}

func TestAResumeThatAlsoAttachesAcceptsALossOnlyOnceItIsReported(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Resume(n.Pause(n.Create(sandbox.CreateRequest{}).ID).ID)
		n.Machine(box.ID).Die(sandbox.Death{})
		n.Settle()
		attach := func() error {
			return ErrorOf(n.Lifecycle.Resume(t.Context(), Project, box.ID, lifecycle.ResumeRequest{AfterReport: true}))
		}

		Refused(t, attach(), errdefs.StateLost, box.ID)
		Must(t, n.Lifecycle.MarkLossReported(t.Context(), Project, box.ID))
		Must(t, attach())
	})
}

func TestAPersistentSandboxIsSavedOnlyWhenItHasChanged(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Persistent: true, TTL: sandbox.NoTTL})
		mark(n, box.ID, "first")
		n.Sleep(sandbox.DefaultSaveInterval)
		first := n.Record(box.ID).Snapshot
		Equal(t, n.Backend.Stored(), []string{first})

		n.Sleep(2 * sandbox.DefaultSaveInterval)
		Equal(t, n.Record(box.ID).Snapshot, first)

		mark(n, box.ID, "second")
		n.Sleep(sandbox.DefaultSaveInterval)
		mark(n, box.ID, "third")
		n.Reboot()
		n.Resume(box.ID)
		hasMark(t, n, box.ID, "second")
	})
}

func TestAFailedBackgroundSaveIsToldUntilOneSucceeds(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Persistent: true})
		repair := n.Faults.Fail("Snapshots.Put", syscall.ENOSPC)
		n.Sleep(sandbox.DefaultSaveInterval)
		Contains(t, n.Record(box.ID).Notice, "could not be saved in the background: the host's disk has no room")

		repair()
		n.Sleep(sandbox.DefaultSaveInterval)
		Equal(t, n.Record(box.ID).Notice, "")
	})
}

func TestABackgroundSaveGivesWayToALaterPause(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Persistent: true})
		gate := n.Faults.Block("Snapshots.Put")
		gate.Await()

		mark(n, box.ID, "later")
		paused := n.Pause(box.ID)
		gate.Open()
		n.Settle()

		Equal(t, n.Backend.Stored(), []string{paused.Snapshot})
		hasMark(t, n, box.ID, "later")
	})
}

func TestPersistentSandboxesCanBeSavedBeforeAStop(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Persistent: true})
		mark(n, box.ID, "kept")

		n.Autosave.SaveAll(t.Context())
		n.Reboot()

		n.Resume(box.ID)
		hasMark(t, n, box.ID, "kept")
	})
}

func TestSandboxesThatAStopHasPausedRunOnWithTheirDeadlines(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		passedOver := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "kept")

		Must(t, n.Lifecycle.PauseAll(t.Context(), func(r sandbox.Record) bool { return r.ID == box.ID }, "the host shuts down"))
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{}), errdefs.Stopping, "stopping")
		n.Sleep(20 * time.Second)
		n.Reboot()

		isRunning(t, n, box.ID)
		hasMark(t, n, box.ID, "kept")
		hasEnded(t, n, passedOver.ID, sandbox.Lost)
		outlives(t, n, box.ID, 40*time.Second)
		hasEnded(t, n, box.ID, sandbox.Expired)
	})
}

func TestABackupCopiesRunningSandboxesAndLeavesThemRunning(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})

		copies, release, err := n.Snapshots.CopyRunning(t.Context())

		Must(t, err)
		Equal(t, len(copies), 1)
		Equal(t, n.Backend.Stored(), []string{copies[0].Snapshot})
		Equal(t, n.Record(box.ID), box)
		release()
	})
}
