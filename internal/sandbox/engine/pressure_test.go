package engine_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

func TestAShortageOfMemoryPausesTheLargestSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Host.SetMemory(1000 * mib)
		small := n.Create(sandbox.CreateRequest{})
		large := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		mark(n, large.ID, "kept")
		n.Shell(large.ID, fill("/dev/shm/data", 700))

		n.Shell(small.ID, fill("/dev/shm/data", 300))
		n.Settle()

		isRunning(t, n, small.ID)
		isPaused(t, n, large.ID, sandbox.MemoryPressure)
		Contains(t, n.Record(large.ID).Notice, "the host ran short of memory")
		n.Delete(small.ID)
		hasMark(t, n, large.ID, "kept")
	})
}

func TestASandboxThatAShortageHasPausedStillEndsAtItsDeadline(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		n.Shell(box.ID, fill("/dev/shm/data", 700))
		n.Host.SetMemory(500 * mib)
		n.Settle()
		isPaused(t, n, box.ID, sandbox.MemoryPressure)

		outlives(t, n, box.ID, time.Until(box.Deadline))

		hasEnded(t, n, box.ID, sandbox.Expired)
	})
}

func TestAShortageKeepsTheFilesIfTheMemoryCannotBeStored(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Host.SetDisk(300 * mib)
		box := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "kept")
		n.Shell(box.ID, fill("/dev/shm/data", 700))

		n.Host.SetMemory(500 * mib)
		n.Settle()

		Refused(t, ErrorOf(n.TryShell(box.ID, "true")), errdefs.StateLost, "its programs have ended")
		n.Resume(box.ID)
		hasMarkInFilesOnly(t, n, box.ID, "kept")
	})
}

func TestAShortageEndsASandboxThatCannotBeSavedAtAll(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Shell(box.ID, fill("/dev/shm/data", 700))
		defer n.Faults.Fail("Machine.Snapshot", syscall.EIO)()

		n.Host.SetMemory(500 * mib)
		n.Settle()

		hasEnded(t, n, box.ID, sandbox.MemoryPressure)
	})
}

func TestAProjectOverItsShareOfMemoryMakesRoomForAnother(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Host.SetMemory(1000 * mib)
		box := n.Create(sandbox.CreateRequest{})
		n.Shell(box.ID, fill("/dev/shm/data", 950))
		n.Settle()
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{}), errdefs.Unavailable, "its memory is in use")

		Must(t, ErrorOf(n.Lifecycle.Create(t.Context(), "other", sandbox.CreateRequest{})))

		isPaused(t, n, box.ID, sandbox.MemoryPressure)
		Contains(t, n.Record(box.ID).Notice, "another project waited")
	})
}

func TestAMachineThatWritesBeyondItsShareOfTheDiskIsPaused(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Host.SetDisk(4000 * mib)
		quiet := n.Create(sandbox.CreateRequest{})
		writer := n.Create(sandbox.CreateRequest{})
		// The odd times keep the writes apart from the moments at which the server looks.
		n.Sleep(3 * time.Millisecond)
		n.Settle() // A measurement must not straddle a write that takes no time.
		n.Shell(writer.ID, fill("data", 3600))
		n.Settle()

		n.Background(writer.ID, strings.Repeat("sleep 2.003; "+grow("data", 20)+"; ", 4)+"true")
		n.Sleep(10 * time.Second)

		isPaused(t, n, writer.ID, sandbox.DiskPressure)
		isRunning(t, n, quiet.ID)
	})
}
