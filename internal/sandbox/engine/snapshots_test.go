package engine_test

import (
	"bytes"
	"testing"

	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

func TestASnapshotOutlivesItsSandboxAndItsSandboxesOutliveIt(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		source := n.Create(sandbox.CreateRequest{Env: map[string]string{"A": "1", "B": "1"}, Network: sandbox.Network{Disabled: true}})
		mark(n, source.ID, "kept")
		snapshot := takeSnapshot(t, n, source.ID, "ready")
		n.Delete(source.ID)
		n.Reboot()

		whole := n.Create(sandbox.CreateRequest{Snapshot: "ready", Env: map[string]string{"B": "2"}, Resources: sandbox.Resources{CPUs: 4}})
		files := n.Create(sandbox.CreateRequest{Snapshot: snapshot.ID, FilesOnly: true})
		Must(t, n.Snapshots.Delete(t.Context(), Project, "ready"))

		hasMark(t, n, whole.ID, "kept")
		hasMarkInFilesOnly(t, n, files.ID, "kept")
		Equal(t, []any{whole.Env, whole.CPUs, whole.Network.Disabled}, []any{map[string]string{"A": "1", "B": "2"}, 4, true})
		Equal(t, n.Backend.Stored(), nil)
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{Snapshot: "ready"}), errdefs.NotFound, "ready")
	})
}

func TestASnapshotTakesAnothersNameOnlyIfAskedAndOnlyOnSuccess(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		first := takeSnapshot(t, n, box.ID, "latest")
		Refused(t, ErrorOf(n.Snapshots.Take(t.Context(), Project, snapshots.Request{SandboxID: box.ID, Name: "latest"})), errdefs.Conflict, "name")

		repair := n.Faults.Fail("Snapshots.Put", ErrInjected)
		Refused(t, ErrorOf(n.Snapshots.Take(t.Context(), Project, snapshots.Request{SandboxID: box.ID, Name: "latest", Replace: true})), errdefs.Internal, "injected")
		Equal(t, n.Backend.Stored(), []string{first.ID})
		repair()

		second, err := n.Snapshots.Take(t.Context(), Project, snapshots.Request{SandboxID: box.ID, Name: "latest", Replace: true})
		Must(t, err)
		Equal(t, n.Backend.Stored(), []string{second.ID})
	})
}

func TestARollbackOutlastsAReboot(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		mark(n, box.ID, "good")
		takeSnapshot(t, n, box.ID, "good")
		mark(n, box.ID, "bad")
		command := begin(func() (string, error) { return n.TryShell(box.ID, "sleep 60") })

		record, err := n.Branches.RollBack(t.Context(), Project, box.ID, "good")

		Must(t, err)
		Equal(t, []any{record.ID, record.Cause}, []any{box.ID, sandbox.RolledBack})
		Contains(t, ErrorOf(command.wait()).Error(), "state was replaced")
		hasMark(t, n, box.ID, "good")
		n.Reboot()
		n.Resume(box.ID)
		hasMark(t, n, box.ID, "good")
	})
}

func TestARollbackToAnothersSnapshotTakesOnItsRules(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		takeSnapshot(t, n, n.Create(sandbox.CreateRequest{Network: sandbox.Network{Disabled: true}}).ID, "confined")
		takeSnapshot(t, n, n.Create(sandbox.CreateRequest{Resources: sandbox.Resources{MaxProcesses: 99}}).ID, "unlike")
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)

		Refused(t, ErrorOf(n.Branches.RollBack(t.Context(), Project, box.ID, "unlike")), errdefs.Conflict, "limit of processes")
		record, err := n.Branches.RollBack(t.Context(), Project, box.ID, "confined")

		Must(t, err)
		Equal(t, []any{record.State, record.Network.Disabled}, []any{sandbox.Running, true})
	})
}

func TestAnImportTakesMemoryOnlyFromATrustedCaller(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Env: map[string]string{"PASSWORD": "secret"}})
		mark(n, box.ID, "kept")
		takeSnapshot(t, n, box.ID, "source")
		copyAs := func(name string, options sandbox.ExportOptions, trusted bool) sandbox.Record {
			write, err := n.Snapshots.Export(t.Context(), Project, "source", options)
			Must(t, err)
			var export bytes.Buffer
			Must(t, write(&export))
			Must(t, ErrorOf(n.Snapshots.Import(Project, name, &export, sandbox.Content(!trusted))))
			return n.Create(sandbox.CreateRequest{Snapshot: name})
		}

		hasMark(t, n, copyAs("trusted", sandbox.ExportOptions{WithMemory: true}, true).ID, "kept")
		hasMarkInFilesOnly(t, n, copyAs("untrusted", sandbox.ExportOptions{WithMemory: true}, false).ID, "kept")
		Equal(t, copyAs("plain", sandbox.ExportOptions{}, true).Env, nil)
	})
}
