package engine_test

import (
	"fmt"
	"testing"
	"time"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

// runsOn checks that a sandbox runs on one node. The check for leaks sees to it that the other has no machine for it.
func runsOn(t *testing.T, n *Node, id string) {
	t.Helper()
	record := n.Record(id)
	Equal(t, []any{record.State, record.Node}, []any{sandbox.Running, n.Name()})
}

func hasMarkThrough(t *testing.T, f *Fleet, entry *Node, id, word string) {
	t.Helper()
	Equal(t, f.Shell(entry, id, "cat mark; cat /dev/shm/mark"), word+"\n"+word+"\n")
}

func migrate(t *testing.T, from *Node, id string) (string, error) {
	return from.Coordinator.Migrate(t.Context(), from.Record(id), "the test has asked")
}

// createUnowned returns a paused sandbox that neither node has.
func createUnowned(t *testing.T, f *Fleet, word string) sandbox.Record {
	t.Helper()
	box := f.A.Create(sandbox.CreateRequest{})
	mark(f.A, box.ID, word)
	f.A.Pause(box.ID)
	Must(t, f.A.Coordinator.ReleasePaused(t.Context()))
	Equal(t, f.Owner(box.ID) == nil, true)
	return box
}

func TestACreateGoesToTheNodeThatHasRoom(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		first := f.A.Create(sandbox.CreateRequest{})
		second := f.A.Create(sandbox.CreateRequest{Name: "second"})
		runsOn(t, f.A, first.ID)
		runsOn(t, f.B, second.ID)
		Equal(t, f.Shell(f.A, "second", "hostname"), second.ID+"\n")
		Refused(t, tryCreate(t, f.A, sandbox.CreateRequest{}), errdefs.Unavailable, "no node had room")

		third := beginCreate(t, f.A, Project, sandbox.CreateRequest{})
		Equal(t, third.isWaiting(), true)
		f.A.Delete(second.ID)

		record, err := third.wait()
		Must(t, err)
		runsOn(t, f.B, record.ID)
	}, withMaxSandboxes(1))
}

func TestTheSameCreateAtBothNodesMakesOneSandbox(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		request := sandbox.CreateRequest{IdempotencyKey: "once"}
		gate := f.A.Faults.Block("Store.InsertSandboxes")
		slower := beginCreate(t, f.A, Project, request)
		gate.Await()

		winner := f.B.Create(request)
		gate.Open()

		loser, err := slower.wait()
		Must(t, err)
		Equal(t, loser.ID, winner.ID)
		Equal(t, len(f.A.Records()), 1)
	})
}

func TestOnlyOneOfTwoNodesGetsASandboxThatNeitherHas(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := createUnowned(t, f, "kept")
		gate := f.A.Faults.Block("Fleet.ClaimSandbox")
		slower := begin(func() (string, error) { return f.TryShell(f.A, box.ID, "cat mark") })
		gate.Await()

		f.Shell(f.B, box.ID, "cat /dev/shm/mark > copy; echo later > mark")
		gate.Open()

		output, err := slower.wait()
		Must(t, err)
		Equal(t, output, "later\n")
		Equal(t, f.Shell(f.A, box.ID, "cat copy"), "kept\n")
		runsOn(t, f.B, box.ID)
	})
}

func TestAMigrationTakesTheProgramsTheDeadlineAndTheStepsAlong(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := f.A.Create(sandbox.CreateRequest{TTL: time.Hour, History: &sandbox.Retention{}})
		mark(f.A, box.ID, "first")
		mark(f.A, box.ID, "second")
		f.A.Background(box.ID, "sleep 5; echo done > late")
		f.A.Sleep(time.Second)

		node, err := migrate(t, f.A, box.ID)

		Must(t, err)
		Equal(t, node, "b")
		runsOn(t, f.B, box.ID)
		Equal(t, f.B.Record(box.ID).Deadline, box.Deadline)
		f.A.Stop()
		Equal(t, f.Shell(f.B, box.ID, "sleep 5; cat late"), "done\n")
		Must(t, ErrorOf(f.B.Branches.Rewind(t.Context(), Project, box.ID, 1)))
		hasMarkThrough(t, f, f.B, box.ID, "first")
		f.A.Start()
	})
}

func TestASandboxStaysIfNoOtherNodeHasRoom(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := f.A.Create(sandbox.CreateRequest{})
		f.B.SetDraining(true)

		_, err := migrate(t, f.A, box.ID)

		Contains(t, fmt.Sprint(err), "no other node has room")
		Equal(t, f.A.Record(box.ID).MachineID, box.MachineID)
	})
}

func TestAShortageOfMemoryMovesASandboxInsteadOfPausingIt(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := f.A.Create(sandbox.CreateRequest{})
		mark(f.A, box.ID, "kept")
		f.A.Shell(box.ID, fill("/dev/shm/data", 500))

		f.A.Host.SetMemory(100 * mib)
		f.A.Settle()

		runsOn(t, f.B, box.ID)
		hasMarkThrough(t, f, f.A, box.ID, "kept")
	})
}

func TestAPausedSandboxResumesWhereThereIsRoom(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := f.A.Create(sandbox.CreateRequest{})
		mark(f.A, box.ID, "kept")
		f.A.Pause(box.ID)
		f.A.Create(sandbox.CreateRequest{})

		hasMarkThrough(t, f, f.A, box.ID, "kept")

		runsOn(t, f.B, box.ID)
	}, withMaxSandboxes(1))
}

func TestAForkOverflowsToTheOtherNodeWithAllItsChildrenOrNone(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		parent := f.A.Create(sandbox.CreateRequest{})
		mark(f.A, parent.ID, "kept")
		fork := func(count int) ([]sandbox.Record, error) {
			return f.A.Branches.Fork(t.Context(), Project, sandbox.ForkRequest{ParentID: parent.ID, Count: count})
		}

		Refused(t, ErrorOf(fork(4)), errdefs.Unavailable, "room")
		Equal(t, len(f.A.Records()), 1)
		f.A.Settle()
		children, err := fork(3)

		Must(t, err)
		var nodes []string
		for _, child := range children {
			nodes = append(nodes, child.Node)
			hasMarkThrough(t, f, f.A, child.ID, "kept")
		}
		Equal(t, nodes, []string{"a", "b", "b"})
	}, withMaxSandboxes(2))
}

func TestBranchesAreComparedMergedAndPromotedAcrossNodes(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		parent := f.A.Create(sandbox.CreateRequest{History: &sandbox.Retention{}})
		child := f.A.Fork(parent.ID)
		Must(t, ErrorOf(migrate(t, f.A, child.ID)))
		f.Shell(f.A, child.ID, "sleep 1; "+markLine("winner"))

		for _, from := range []sandbox.Ref{{Sandbox: parent.ID}, {Sandbox: parent.ID, Step: new(0)}} {
			Equal(t, diff(t, f.B, from, sandbox.Ref{Sandbox: child.ID}), []string{"+/home/user/mark"})
		}
		merge(t, f.A, child.ID, parent.ID)
		hasMarkInFilesOnly(t, f.A, parent.ID, "winner")
		Must(t, ErrorOf(f.B.Branches.Promote(t.Context(), Project, child.ID, "")))

		runsOn(t, f.A, parent.ID)
		hasMarkThrough(t, f, f.B, parent.ID, "winner")
		hasEnded(t, f.B, child.ID, sandbox.Promoted)
	})
}

func TestAGroupEndsOnBothNodes(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		group := createGroup(t, f.A, 10*time.Second)
		for _, n := range f.Nodes() {
			runsOn(t, n, n.Create(sandbox.CreateRequest{Group: group.ID}).ID)
		}

		f.A.Sleep(11 * time.Second)

		Equal(t, f.A.Records(), nil)
		Refused(t, tryCreate(t, f.B, sandbox.CreateRequest{Group: group.ID}), errdefs.NotFound, group.ID)
	})
}

func TestASandboxThatEndsWhileTheDatabaseIsAwayIsRecordedLater(t *testing.T) {
	RunFleet(t, func(t *testing.T, f *Fleet) {
		box := f.A.Create(sandbox.CreateRequest{})
		repair := f.A.Faults.Fail("Store.UpdateSandbox", errdefs.New(errdefs.Unavailable, "the database is away"))
		f.A.Machine(box.ID).Die(sandbox.Death{})
		f.A.Settle()
		isRunning(t, f.B, box.ID)

		repair()
		f.A.Settle()

		hasEnded(t, f.B, box.ID, sandbox.Lost)
	})
}

// TestEachCallOfAMigrationMayFail fails every call in turn, on the node that the sandbox leaves and on the one that it goes to.
func TestEachCallOfAMigrationMayFail(t *testing.T) {
	for _, failing := range []string{"a", "b"} {
		for _, kind := range faultKinds {
			t.Run(failing+"/"+kind, func(t *testing.T) {
				t.Parallel()
				RunFleet(t, func(t *testing.T, f *Fleet) {
					nth := 1
					for migrateWithFault(t, f, f.Node(failing), fault{nth, kind}) {
						nth++
					}
				})
			})
		}
	}
}

// migrateWithFault checks that the sandbox comes to run again with all its state. It reports whether the fault has hit a call.
func migrateWithFault(t *testing.T, f *Fleet, failing *Node, fault fault) bool {
	box := f.A.Create(sandbox.CreateRequest{TTL: sandbox.NoTTL})
	mark(f.A, box.ID, "kept")
	f.A.Settle()

	planned := fault.plan(failing.Faults)
	_, err := migrate(t, f.A, box.ID)
	planned.Cancel()
	hit := planned.Hit()
	t.Logf("call %d, %s, has failed: %v", fault.nth, hit, err)

	failing.Restart()
	f.A.Sleep(15 * time.Second)
	for _, n := range f.Nodes() {
		Must(t, n.Coordinator.FinishMigrations(t.Context()))
	}
	if record := f.A.Record(box.ID); hit == "Machine.Continue" && record.HasLostState() {
		// A machine that cannot be let run is lost. Its sandbox falls back on the migration's snapshot, and says so.
		f.Owner(box.ID).Resume(box.ID)
	}
	isRunning(t, f.A, box.ID)
	hasMarkThrough(t, f, f.A, box.ID, "kept")
	f.A.Settle()
	f.A.CheckLeaks()
	f.B.CheckLeaks()
	f.A.Delete(box.ID)
	return hit != ""
}
