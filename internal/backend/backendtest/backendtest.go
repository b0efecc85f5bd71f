// Package backendtest is the one suite of tests that every back end must pass: gVisor, the microVMs and the
// fake of package sandboxtest.
//
// The suite checks what package sandbox expects of a Runtime, a SnapshotStore and a guest agent. So a rule that
// holds on the fake also holds on a real host. When the domain comes to rely on more, add a test here first.
package backendtest

import (
	"testing"

	"ramet/internal/sandbox"
)

// Backend is the back end under test.
type Backend struct {
	// Open stands for the start of a server: it closes the back end that it has returned before, and opens
	// another on the same host. The machines and the stored snapshots stay.
	Open func() (sandbox.Runtime, sandbox.SnapshotStore)
	// Image is a file of the base template.
	Image     string
	Isolation string
}

// Run runs the suite. It boots one machine, and each test restores what it needs from that one's snapshot.
func Run(t *testing.T, backend Backend) {
	h := openHost(t, backend)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *host)
	}{
		{"a command reports its output and its exit code", commandsReportTheirEnd},
		{"a repeated command starts once", repeatedCommandStartsOnce},
		{"the file calls agree with the shell", fileCallsAgreeWithTheShell},
		{"copies share a moment and then diverge", copiesDiverge},
		{"programs wait for Continue", programsWaitForContinue},
		{"a restore fills a prestarted machine", restoreFillsAPrestartedMachine},
		{"a machine is measured", machineIsMeasured},
		{"a resize changes the size of the disk", resizeChangesTheDisk},
		{"a killed machine breaks its channel", killBreaksTheChannel},
		{"a stored snapshot outlives its machine", storedSnapshotOutlivesItsMachine},
		{"a snapshot can leave out the memory", snapshotCanLeaveOutTheMemory},
		{"a refused snapshot is not stored", refusedSnapshotIsNotStored},
		{"two snapshots can be compared", snapshotsCanBeCompared},
		{"an export can be imported", exportCanBeImported},
		{"the next server recovers the machines", nextServerRecoversTheMachines},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, h) })
	}
}
