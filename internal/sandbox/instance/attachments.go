package instance

import (
	"context"
	"log/slog"
	"syscall"

	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// Attachments gives machines what their records name outside them: volumes, and the gateway's certificates.
type Attachments struct {
	Volumes  sandbox.Volumes
	Gateway  sandbox.Gateway
	Timeouts sandbox.Timeouts
	Tasks    *tasks.Group
	Log      *slog.Logger
}

// Mount gives a machine just the volumes of a record. The machine loses the others even if it does not answer.
func (a *Attachments) Mount(machine sandbox.Machine, record sandbox.Record) error {
	socket, err := a.Volumes.Connect(machine.ID(), record.Project, record.Mounts)
	if err != nil {
		return err
	}
	if socket >= 0 {
		defer syscall.Close(socket) //nolint:errcheck // Nothing was written.
	}
	ctx, cancel := context.WithTimeout(context.Background(), a.Timeouts.Silence)
	defer cancel()
	return machine.Mount(ctx, record.Mounts, socket)
}

// Unmount frees the file locks of a machine that is ending, so that its successor or another sandbox can have them at once.
func (a *Attachments) Unmount(machine sandbox.Machine, record sandbox.Record) {
	if len(record.Mounts) > 0 {
		a.Volumes.Disconnect(machine.ID())
	}
}

// TryToMount is Mount for a sandbox that must run all the same, whatever it has done to its own paths.
func (a *Attachments) TryToMount(machine sandbox.Machine, record sandbox.Record) {
	err := a.Mount(machine, record)
	if err != nil && len(record.Mounts) > 0 {
		a.Log.Warn("a sandbox lacks one of its volumes", "id", record.ID, "error", err)
	}
}

// SyncVolumes comes between a save and the record that names it. Otherwise a power cut could
// leave the saved programs remembering writes that their volumes have lost.
func (a *Attachments) SyncVolumes(record sandbox.Record) error {
	if len(record.Mounts) == 0 {
		return nil
	}
	return a.Volumes.Sync(record.Mounts)
}

// Trust gives a guest the certificates that its network calls for. Most need none.
func (a *Attachments) Trust(agent *client.Client, network sandbox.Network) error {
	certificates := a.Gateway.Certificates(network)
	if certificates == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.Tasks.Context(), a.Timeouts.Silence)
	defer cancel()
	return agent.Trust(ctx, certificates)
}

// TryToTrust is Trust for a sandbox that must run all the same, as one with a full disk must.
func (a *Attachments) TryToTrust(agent *client.Client, record sandbox.Record) {
	err := a.Trust(agent, record.Network)
	if err != nil && !a.Tasks.IsStopped() {
		a.Log.Warn("a sandbox lacks the gateway's certificates", "id", record.ID, "error", err)
	}
}

// CheckNetwork refuses settings that no sandbox can have, or that the project's cannot.
func (a *Attachments) CheckNetwork(ctx context.Context, project string, old, wanted sandbox.Network) error {
	if err := wanted.Validate(); err != nil {
		return err
	}
	return a.Gateway.Check(ctx, project, old, wanted)
}
