package engine_test

import (
	"syscall"
	"testing"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/lifecycle"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

func TestAPauseFreesTheMachineAndKeepsItsState(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "kept")
		n.Background(box.ID, "sleep 10; echo woke > later")
		bootID := n.Machine(box.ID).Status().Identity.BootID

		paused := n.Pause(box.ID)

		isPaused(t, n, box.ID, sandbox.Requested)
		Equal(t, len(n.Backend.Machines()), 0)
		Equal(t, n.Monitor.Capacity().Promised.Sandboxes, 0)
		Equal(t, n.Pause(box.ID).Snapshot, paused.Snapshot)

		n.Reboot()
		n.Resume(box.ID)
		hasMark(t, n, box.ID, "kept")
		Equal(t, n.Shell(box.ID, "sleep 11; cat later; hostname"), "woke\n"+box.ID+"\n")
		Equal(t, n.Machine(box.ID).Status().Identity.BootID, bootID)
	})
}

func TestMemoryCanBeLeftOutOfAPauseOrOfAResume(t *testing.T) {
	for name, dropMemory := range map[string]func(*testing.T, *Node, string) error{
		"pause": func(t *testing.T, n *Node, id string) error {
			return ErrorOf(n.Lifecycle.Pause(t.Context(), Project, id, sandbox.FilesOnly))
		},
		"second pause": func(t *testing.T, n *Node, id string) error {
			n.Pause(id)
			return ErrorOf(n.Lifecycle.Pause(t.Context(), Project, id, sandbox.FilesOnly))
		},
		"resume": func(t *testing.T, n *Node, id string) error {
			n.Pause(id)
			return ErrorOf(n.Lifecycle.Resume(t.Context(), Project, id, lifecycle.ResumeRequest{FilesOnly: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, func(t *testing.T, n *Node) {
				box := n.Create(sandbox.CreateRequest{})
				mark(n, box.ID, "kept")
				Must(t, dropMemory(t, n, box.ID))
				hasMarkInFilesOnly(t, n, box.ID, "kept")
			})
		})
	}
}

func TestUseResumesAPausedSandboxUnlessTheCallerMayNot(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)

		Refused(t, ErrorOf(n.Sessions.OpenRunning(t.Context(), Project, box.ID)), errdefs.SandboxPaused, box.ID)
		Refused(t, ErrorOf(n.Monitor.Measure(t.Context(), Project, box.ID)), errdefs.SandboxPaused, box.ID)
		isPaused(t, n, box.ID, sandbox.Requested)

		n.Shell(box.ID, "true")
		Equal(t, n.Record(box.ID).Cause, sandbox.Used)
	})
}

func TestResumesAtOnceStartOneMachine(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		resume := func() (sandbox.Record, error) {
			return n.Lifecycle.Resume(t.Context(), Project, box.ID, lifecycle.ResumeRequest{})
		}
		gate := n.Faults.Block("Runtime.Restore")
		first := begin(resume)
		second := begin(resume)

		gate.Open()

		Must(t, ErrorOf(first.wait()))
		Must(t, ErrorOf(second.wait()))
		Equal(t, second.result.MachineID, first.result.MachineID)
	})
}

func TestADeleteWaitsForTheResumeInProgress(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		gate := n.Faults.Block("Runtime.Restore")
		resume := begin(func() (sandbox.Record, error) {
			return n.Lifecycle.Resume(t.Context(), Project, box.ID, lifecycle.ResumeRequest{})
		})
		deletion := begin(func() (any, error) { return nil, n.Lifecycle.Delete(t.Context(), Project, box.ID) })
		Equal(t, deletion.isWaiting(), true)

		gate.Open()

		Must(t, ErrorOf(resume.wait()))
		Must(t, ErrorOf(deletion.wait()))
		hasEnded(t, n, box.ID, sandbox.Deleted)
	})
}

func TestAPauseWithoutRoomLeavesTheSandboxRunning(t *testing.T) {
	smallStorage := withLimits(func(l *sandbox.Limits) { l.ProjectStorageMiB = 100 })
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "kept")
		pause := func() error { return ErrorOf(n.Lifecycle.Pause(t.Context(), Project, box.ID, sandbox.WithMemory)) }

		repair := n.Faults.Fail("Snapshots.Put", syscall.ENOSPC)
		Refused(t, pause(), errdefs.NoSpace, "the sandbox runs on")
		repair()

		n.Shell(box.ID, fill("/dev/shm/large", 200))
		Refused(t, pause(), errdefs.NoSpace, "may take 100 MiB")

		n.Shell(box.ID, "rm /dev/shm/large; "+fill("large", 200))
		Refused(t, pause(), errdefs.NoSpace, "may take 100 MiB")

		hasMark(t, n, box.ID, "kept")
		Equal(t, n.Backend.Stored(), nil)
	}, smallStorage)
}

func TestEachPauseReplacesTheOneBefore(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		first := n.Pause(box.ID)
		n.Resume(box.ID)
		Equal(t, n.Backend.Stored(), []string{first.Snapshot})

		second := n.Pause(box.ID)
		n.Settle()
		Equal(t, n.Backend.Stored(), []string{second.Snapshot})

		Must(t, n.Lifecycle.DeletePaused(t.Context(), Project, box.ID))
		Equal(t, n.Backend.Stored(), nil)
	})
}

func TestDeletePausedSparesARunningSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		Refused(t, n.Lifecycle.DeletePaused(t.Context(), Project, box.ID), errdefs.NotFound, "it is running")
		isRunning(t, n, box.ID)
	})
}

func TestDismissPausesOnlyAPersistentSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		plain := n.Create(sandbox.CreateRequest{})
		persistent := n.Create(sandbox.CreateRequest{Persistent: true})
		expired := n.Create(sandbox.CreateRequest{TTL: time.Second})
		n.Sleep(time.Second)

		for _, id := range []string{plain.ID, persistent.ID, persistent.ID, expired.ID} {
			Must(t, n.Lifecycle.PauseOrDelete(t.Context(), Project, id))
		}

		hasEnded(t, n, plain.ID, sandbox.Deleted)
		isPaused(t, n, persistent.ID, sandbox.Requested)
		hasEnded(t, n, expired.ID, sandbox.Deleted)
	})
}

func TestConnectResumesAndChangesInOneCall(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		request := settings.ConnectRequest{
			ResumeRequest: lifecycle.ResumeRequest{Resize: sandbox.Resources{MemoryMiB: 2048}},
			Settings:      &settings.ResumeSettings{Idle: sandbox.Idle{After: time.Minute}, Persistent: true, NetworkDisabled: new(true)},
		}

		repair := n.Faults.Fail("Runtime.Restore", ErrInjected)
		_, _, err := n.Settings.Connect(t.Context(), Project, box.ID, request)
		Refused(t, err, errdefs.Internal, "injected")
		Equal(t, n.Record(box.ID), box)
		repair()

		record, resumed, err := n.Settings.Connect(t.Context(), Project, box.ID, request)
		Must(t, err)
		Equal(t, []any{resumed, record.MemoryMiB, record.Idle.After, record.Persistent, record.Network.Disabled}, []any{true, 2048, time.Minute, true, true})

		_, _, err = n.Settings.Connect(t.Context(), Project, box.ID, request)
		Refused(t, err, errdefs.NotFound, "it is running")
	})
}

func TestConnectOnlyLengthensTheLifeOfARunningSandbox(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{TTL: time.Minute})
		connect := func(ttl time.Duration, cpus int) sandbox.Record {
			request := settings.ConnectRequest{ResumeRequest: lifecycle.ResumeRequest{TTL: ttl, Resize: sandbox.Resources{CPUs: cpus}}}
			record, resumed, err := n.Settings.Connect(t.Context(), Project, box.ID, request)
			Must(t, err)
			Equal(t, resumed, false)
			return record
		}

		Equal(t, connect(time.Second, 0).Deadline, box.Deadline)
		Equal(t, connect(2*time.Minute, 3).CPUs, 3)
		outlives(t, n, box.ID, 2*time.Minute)
	})
}
