package engine_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/history"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

func createWithHistory(n *Node, retention sandbox.Retention) sandbox.Record {
	return n.Create(sandbox.CreateRequest{History: &retention})
}

func historyOf(t *testing.T, n *Node, id string) history.Page {
	t.Helper()
	page, err := n.History.Steps(t.Context(), Project, id, 0, 1000)
	Must(t, err)
	return page
}

// hasSteps compares each step's number, kind and command.
func hasSteps(t *testing.T, n *Node, id string, want ...string) {
	t.Helper()
	var got []string
	for _, step := range historyOf(t, n, id).Steps {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%d %s %s", step.Number, step.Kind, step.Command)))
	}
	Equal(t, got, want)
}

func rewind(t *testing.T, n *Node, id string, step int) error {
	n.Sleep(time.Millisecond) // The rules compare moments, and the fake clock would stand still.
	return ErrorOf(n.Branches.Rewind(t.Context(), Project, id, step))
}

func writeFile(t *testing.T, n *Node, id, name, content string) {
	t.Helper()
	n.Sleep(time.Millisecond)
	session, err := n.Sessions.Open(t.Context(), Project, id)
	Must(t, err)
	Must(t, ErrorOf(session.Write(t.Context(), guest.FileRequest{Path: name}, strings.NewReader(content))))
}

func TestEachCommandLeavesAStep(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		n.Shell(box.ID, fill("data", 5))
		Equal(t, exitOf(t, ErrorOf(n.TryShell(box.ID, "exit 3"))).Code, 3)
		n.Background(box.ID, "sleep 1")
		n.Settle()

		hasSteps(t, n, box.ID, "0 start", "1 command "+fill("data", 5), "2 command exit 3", "3 command sleep 1")
		page := historyOf(t, n, box.ID)
		Equal(t, page.Retention, sandbox.Retention{Steps: sandbox.DefaultSteps, MiB: sandbox.DefaultHistoryMiB})
		Equal(t, []any{page.Steps[2].Outcome, page.Steps[2].ExitCode}, []any{"exited", 3})
		Equal(t, []int64{page.Steps[1].Bytes / mib, page.Steps[2].Bytes / mib}, []int64{5, 0})

		n.Delete(box.ID)
		n.Settle()
		Equal(t, n.Backend.Stored(), nil)
	})
}

func TestOnlyALiveSandboxWithHistoryHasSteps(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		plain := n.Create(sandbox.CreateRequest{})
		expired := n.Create(sandbox.CreateRequest{History: &sandbox.Retention{}, TTL: time.Second})
		box := createWithHistory(n, sandbox.Retention{})
		n.Settle()

		Refused(t, rewind(t, n, plain.ID, 0), errdefs.Conflict, "keeps no history")
		Refused(t, rewind(t, n, expired.ID, 0), errdefs.SandboxEnded, "expired")
		Refused(t, rewind(t, n, box.ID, 1), errdefs.NotFound, "has no step 1")
		Refused(t, rewind(t, n, box.ID, -1), errdefs.NotFound, "has no step -1")
	})
}

func TestARewindGoesBackAndForwardAndRemovesNoStep(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		mark(n, box.ID, "one")
		mark(n, box.ID, "two")

		Must(t, rewind(t, n, box.ID, 1))
		hasSteps(t, n, box.ID, "0 start", "1 command "+markLine("one"), "2 command "+markLine("two"), "3 rewind to step 1")
		hasMark(t, n, box.ID, "one")

		n.Restart()
		Must(t, rewind(t, n, box.ID, 2))
		hasMark(t, n, box.ID, "two")
		Equal(t, n.Record(box.ID).Cause, sandbox.Rewound)
	})
}

func TestAStepCanBeForkedAndCompared(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		mark(n, box.ID, "one")
		mark(n, box.ID, "two")

		children, err := n.Branches.Fork(t.Context(), Project, sandbox.ForkRequest{ParentID: box.ID, Count: 2, Step: new(1)})

		Must(t, err)
		hasSteps(t, n, children[0].ID, "0 start forked from "+box.ID)
		hasMark(t, n, children[1].ID, "one")
		Equal(t, diff(t, n, sandbox.Ref{Sandbox: box.ID, Step: new(1)}, sandbox.Ref{Sandbox: box.ID}), []string{"~/home/user/mark"})
	})
}

func TestMergesPromotionsAndRollbacksLeaveSteps(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		takeSnapshot(t, n, box.ID, "empty")
		child := n.Fork(box.ID)
		mark(n, child.ID, "child")

		merge(t, n, child.ID, box.ID)
		n.Settle()
		Must(t, ErrorOf(n.Branches.Promote(t.Context(), Project, child.ID, "")))
		n.Settle()
		Must(t, ErrorOf(n.Branches.RollBack(t.Context(), Project, box.ID, "empty")))

		hasSteps(t, n, box.ID, "0 start", "1 merge from "+child.ID, "2 promote from "+child.ID, "3 rewind to snapshot empty")
	})
}

func TestWritesBetweenCommandsShareOneStep(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		var names []string
		for i := range 12 {
			names = append(names, fmt.Sprint("/tmp/", i))
			writeFile(t, n, box.ID, names[i], "data")
		}
		hasSteps(t, n, box.ID, "0 start")

		n.Shell(box.ID, "rm /tmp/0")

		hasSteps(t, n, box.ID, "0 start", "1 changes to "+strings.Join(names[:10], ", ")+" and more", "2 command rm /tmp/0")
	})
}

func TestAFileCallKeepsWhatItDestroysUnlessAStepHasIt(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		ctx := t.Context()
		box := createWithHistory(n, sandbox.Retention{})
		session, err := n.Sessions.Open(ctx, Project, box.ID)
		Must(t, err)

		writeFile(t, n, box.ID, "/tmp/a", "first")
		n.Sleep(time.Millisecond)
		Must(t, ErrorOf(session.MakeDir(ctx, guest.FileRequest{Path: "/tmp/dir"})))
		Must(t, ErrorOf(session.Move(ctx, guest.FileRequest{Path: "/tmp/a", Destination: "/tmp/b"})))
		writeFile(t, n, box.ID, "/tmp/b", "second")
		n.Sleep(time.Millisecond)
		Must(t, session.Remove(ctx, guest.FileRequest{Path: "/tmp/b"}))

		hasSteps(t, n, box.ID, "0 start", "1 changes to /tmp/a, /tmp/dir, /tmp/b", "2 changes to /tmp/b")
		Must(t, rewind(t, n, box.ID, 1))
		Equal(t, n.Shell(box.ID, "cat /tmp/b"), "first")
	})
}

func TestInputKeepsWhatAProgramHasWrittenBefore(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		process := n.Background(box.ID, "sleep 3; echo 1 > log; sleep 2; echo 2 > log; sleep 999")
		session, err := n.Sessions.Open(t.Context(), Project, box.ID)
		Must(t, err)

		for range 4 {
			Must(t, session.Input(t.Context(), guest.Input{ID: process.ID}, strings.NewReader("more\n")))
			n.Sleep(2 * time.Second)
		}

		// The second change follows too soon to get a step of its own.
		hasSteps(t, n, box.ID, "0 start", "1 changes since the step before")
	})
}

func TestARewindFirstKeepsWhatNoStepHolds(t *testing.T) {
	for name, each := range map[string]struct {
		leave func(n *Node, id string)
		step  string
	}{
		"running": {func(*Node, string) {}, "1 changes since the step before"},
		"paused":  {func(n *Node, id string) { n.Pause(id) }, "1 changes up to the pause"},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := createWithHistory(n, sandbox.Retention{})
				n.Background(box.ID, markLine("unstepped")+"; sleep 999")
				each.leave(n, box.ID)

				Must(t, rewind(t, n, box.ID, 0))

				hasSteps(t, n, box.ID, "0 start", each.step, "2 rewind to step 0")
				Must(t, rewind(t, n, box.ID, 1))
				hasMark(t, n, box.ID, "unstepped")
			})
		})
	}
}

func TestNothingIsReplacedIfThePresentStateCannotBeKept(t *testing.T) {
	for call, want := range map[string]errdefs.Code{
		"Machine.Snapshot": errdefs.NoSpace,
		"Snapshots.Put":    errdefs.NoSpace,
		"Store.AppendStep": errdefs.Unavailable,
	} {
		t.Run(call, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := createWithHistory(n, sandbox.Retention{})
				writeFile(t, n, box.ID, "work", "precious")
				repair := n.Faults.Fail(call, syscall.ENOSPC)

				Refused(t, rewind(t, n, box.ID, 0), want, "nothing was replaced")
				Refused(t, rewind(t, n, box.ID, 0), want, "nothing was replaced")

				repair()
				Equal(t, n.Shell(box.ID, "cat work"), "precious")
			})
		})
	}
}

func TestARewindIsTheWayBackFromAPauseThatCannotBeLoaded(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		mark(n, box.ID, "kept")
		Must(t, n.Backend.Delete(n.Pause(box.ID).Snapshot))
		Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.BadSnapshot, "not stored")

		Must(t, rewind(t, n, box.ID, 1))

		hasMark(t, n, box.ID, "kept")
		Equal(t, historyOf(t, n, box.ID).Steps[2].Failure, sandbox.StepSaveFailed)
		n.Delete(box.ID)
	})
}

func TestAStepThatWasNotStoredSaysWhy(t *testing.T) {
	for name, each := range map[string]struct {
		call    string
		err     error
		failure sandbox.StepFailure
		why     string
	}{
		"a full disk":   {"Snapshots.Put", syscall.ENOSPC, sandbox.StepFoundNoSpace, "no room"},
		"a failed save": {"Machine.Snapshot", ErrInjected, sandbox.StepSaveFailed, "the server's log has the error"},
		"a restart":     {"Store.SettleStep", ErrInjected, sandbox.StepServerStopped, "the server stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := createWithHistory(n, sandbox.Retention{})
				n.Settle()
				repair := n.Faults.Fail(each.call, each.err)
				mark(n, box.ID, "one")
				n.Settle()
				n.Stop()
				repair()
				n.Start()

				Equal(t, historyOf(t, n, box.ID).Steps[1].Failure, each.failure)
				Refused(t, rewind(t, n, box.ID, 1), errdefs.BadSnapshot, each.why)
				hasMark(t, n, box.ID, "one")
			})
		})
	}
}

func TestHistoryKeepsOnlyItsLastSteps(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{Steps: 2})
		for i := range 12 {
			n.Shell(box.ID, fmt.Sprint("echo ", i+1))
		}
		n.Settle()

		hasSteps(t, n, box.ID, "11 command echo 11", "12 command echo 12")
		Equal(t, len(n.Backend.Stored()), 2)
		dropped := historyOf(t, n, box.ID).Dropped
		Equal(t, []any{len(dropped), dropped[0].First, dropped[0].Last, dropped[0].Limit}, []any{1, 0, 10, sandbox.StepsLimit})
		Refused(t, rewind(t, n, box.ID, 3), errdefs.NotFound, "only its last 2 (max_steps); the oldest is 11")
	})
}

func TestHistoryCountsOnlyWhatDroppingAStepWouldFree(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{MiB: 100})
		n.Shell(box.ID, fill("workspace", 5000))
		n.Shell(box.ID, fill("build", 60))
		n.Shell(box.ID, fill("build", 60))
		n.Settle()
		Equal(t, len(historyOf(t, n, box.ID).Steps), 4)

		n.Restart()
		n.Shell(box.ID, fill("build", 60))
		n.Settle()

		Equal(t, historyOf(t, n, box.ID).Steps[0].Number, 3)
		Refused(t, rewind(t, n, box.ID, 2), errdefs.NotFound, "more than 100 MiB (max_mib)")
	})
}

func TestAStepCanBeUsedBeforeItIsOnTheDisk(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithHistory(n, sandbox.Retention{})
		n.Settle()
		gate := n.Faults.Block("Snapshots.Put")
		mark(n, box.ID, "one")
		gate.Await()

		Equal(t, historyOf(t, n, box.ID).Steps[1].Settled, false)
		Equal(t, diff(t, n, sandbox.Ref{Sandbox: box.ID, Step: new(0)}, sandbox.Ref{Sandbox: box.ID, Step: new(1)}), []string{"+/home/user/mark"})
		pause := begin(func() (sandbox.Record, error) {
			return n.Lifecycle.Pause(t.Context(), Project, box.ID, sandbox.WithMemory)
		})
		Equal(t, pause.isWaiting(), true)

		gate.Open()
		Must(t, ErrorOf(pause.wait()))
		n.Reboot()
		Must(t, rewind(t, n, box.ID, 1))
		hasMark(t, n, box.ID, "one")
	})
}
