package engine_test

import (
	"syscall"
	"testing"
	"time"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

// crashes are the ways in which a sandbox loses its machine.
var crashes = map[string]func(n *Node, id string){
	"of the host":    func(n *Node, _ string) { n.Reboot() },
	"of the machine": func(n *Node, id string) { n.Machine(id).Die(sandbox.Death{}) },
}

// createWithStep makes a sandbox whose newest stored step has the mark "stepped".
func createWithStep(n *Node, ttl time.Duration) sandbox.Record {
	box := n.Create(sandbox.CreateRequest{History: &sandbox.Retention{}, TTL: ttl})
	mark(n, box.ID, "stepped")
	n.Settle()
	return box
}

func TestAStoredStepOutlastsAFailureToRecordThat(t *testing.T) {
	for _, call := range []string{"Store.Steps", "Store.SettleStep"} {
		for name, wait := range map[string]func(*Node){
			"by a later try": (*Node).Settle,
			"at the stop":    (*Node).Restart,
		} {
			t.Run(call+"/"+name, func(t *testing.T) {
				Run(t, func(t *testing.T, n *Node) {
					parent := createWithStep(n, time.Hour)
					repair := n.Faults.Fail(call, ErrInjected)
					child := n.Fork(parent.ID)
					n.Settle()
					repair()
					wait(n)

					n.Reboot()

					isPaused(t, n, child.ID, sandbox.Lost)
					n.Resume(child.ID)
					hasMark(t, n, child.ID, "stepped")
				})
			})
		}
	}
}

func TestAFallBackThatFailsIsTriedAgain(t *testing.T) {
	for call, err := range map[string]error{
		"Store.Steps":    ErrInjected,
		"Snapshots.Load": ErrInjected,
		"Snapshots.Put":  syscall.ENOSPC,
	} {
		for name, crash := range crashes {
			t.Run(call+"/"+name, func(t *testing.T) {
				Run(t, func(t *testing.T, n *Node) {
					fallsBackOnceRepaired(t, n, crash, call, err)
				})
			})
		}
	}
}

func TestASandboxThatCannotFallBackCanBeDeletedAndExpires(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		deleted := createWithStep(n, time.Hour)
		expires := createWithStep(n, 30*time.Second)
		n.Faults.Fail("Snapshots.Put", syscall.ENOSPC)
		n.Reboot()

		n.Delete(deleted.ID)
		n.Sleep(time.Minute)

		hasEnded(t, n, deleted.ID, sandbox.Deleted)
		hasEnded(t, n, expires.ID, sandbox.Expired)
		Equal(t, n.Backend.Stored(), nil)
	})
}

func TestAFallBackPassesOverADamagedStep(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithStep(n, time.Hour)
		mark(n, box.ID, "damaged")
		n.Settle()
		Must(t, n.Backend.Delete(historyOf(t, n, box.ID).Steps[2].Snapshot))

		n.Reboot()

		n.Resume(box.ID)
		hasMark(t, n, box.ID, "stepped")
		n.Delete(box.ID)
	})
}

func TestAFallBackThatCannotBeRecordedIsTriedAgain(t *testing.T) {
	for name, crash := range crashes {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				fallsBackOnceRepaired(t, n, crash, "Store.CommitSandboxes", errdefs.New(errdefs.NoSpace, "the disk is full"))
			})
		})
	}
}

func TestACallerThatIsDoneDeletesASandboxThatCannotFallBack(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := createWithStep(n, time.Hour)
		n.Faults.Fail("Snapshots.Put", syscall.ENOSPC)
		n.Reboot()

		Must(t, n.Lifecycle.PauseOrDelete(t.Context(), Project, box.ID))

		hasEnded(t, n, box.ID, sandbox.Deleted)
	})
}

// fallsBackOnceRepaired crashes a sandbox while one call keeps failing, and then lets that call work again.
func fallsBackOnceRepaired(t *testing.T, n *Node, crash func(*Node, string), call string, err error) {
	t.Helper()
	box := createWithStep(n, time.Hour)
	repair := n.Faults.Fail(call, err)
	crash(n, box.ID)
	n.Sleep(10 * time.Second)
	Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.Unavailable, "could not go back to its last step yet")

	repair()
	n.Sleep(10 * time.Second)

	isPaused(t, n, box.ID, sandbox.Lost)
	n.Resume(box.ID)
	hasMark(t, n, box.ID, "stepped")
}
