package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
)

// Recover makes the records and the host agree, once, when the server starts. It takes over the
// machines that running records name, and removes the other machines and snapshots. It waits for no guest.
func (m *Manager) Recover(ctx context.Context) error {
	if err := m.Records.AbandonUnsettledSteps(ctx); err != nil { // They are refused when they are used.
		m.Log.Error("half-stored steps could not be marked", "error", err)
	}
	running, err := m.Records.Sandboxes(ctx, sandbox.Query{State: sandbox.Running, Node: m.Cluster.Node()})
	if err != nil {
		return fmt.Errorf("read the records: %w", err)
	}
	orphanSnapshots, err := m.Checkpoints.Orphans(ctx)
	if err != nil {
		return fmt.Errorf("read the records: %w", err)
	}
	found, err := m.Runtime.Recover()
	if err != nil {
		return fmt.Errorf("recover the sandboxes: %w", err)
	}

	unclaimed := make(map[string]sandbox.Machine, len(found))
	for _, machine := range found {
		unclaimed[machine.ID()] = machine
	}
	for _, record := range running {
		if m.recoverOne(record, unclaimed[record.MachineID]) {
			delete(unclaimed, record.MachineID)
		}
	}
	for _, machine := range unclaimed {
		_ = machine.SetIdle(false) // A pool entry would die slowly on a busy host.
		m.Machines.DestroyLater(machine, func() {})
	}
	for _, name := range orphanSnapshots {
		m.Checkpoints.DeleteLater(name)
	}
	m.Checkpoints.RequestCollection()
	if len(found) > 0 {
		m.Log.Info("recovered", "sandboxes", len(found)-len(unclaimed), "swept", len(unclaimed))
	}
	return nil
}

// recoverOne reports whether the sandbox runs on. Its machine is nil if that is gone.
func (m *Manager) recoverOne(record sandbox.Record, machine sandbox.Machine) bool {
	switch {
	case record.HasExpired() && !record.IsPersistent():
		m.endAtStart(record, sandbox.Expired, expiredDetail)
	case record.IsBuildStep():
		m.endAtStart(record, sandbox.Deleted, "its build ended with the last server")
	case machine == nil:
		m.endAtStart(record, sandbox.Lost, "it was gone when the server started, as after a reboot")
	default:
		m.adopt(record, machine)
		return true
	}
	return false
}

func (m *Manager) endAtStart(before sandbox.Record, reason sandbox.Reason, detail string) {
	record, err := m.fallBacks.endedRecord(before, reason, detail)
	if errors.Is(err, errFallBackFailed) {
		m.fallBacks.retryLater(before, reason, detail, err)
		return
	}
	if err == nil {
		err = m.Sandboxes.Write(before, record)
	}
	if err != nil && needsFallBack(before, reason) {
		m.Checkpoints.DeleteIfRefused(record.Snapshot, err)
		m.fallBacks.retryLater(before, reason, detail, err)
		return
	}
	if err != nil { // The start goes on, since removing the orphans may be what frees a full disk.
		m.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", err)
		return
	}
	if record.Snapshot == "" {
		m.Checkpoints.Delete(before.Snapshot)
	}
}

func (m *Manager) adopt(record sandbox.Record, machine sandbox.Machine) {
	m.Gateway.Reattach(record, machine)
	in := m.Sandboxes.Add(record, machine, m.Admission.Adopt(record.Project, record.Resources))
	m.Tasks.Go(func() {
		agent, err := m.reconnect(record, machine)
		in.SetAgent(agent) // This comes first, since whoever waits for it may have the sandbox's lock.
		w := watcher{manager: m, in: in, agent: agent}
		if err == nil {
			w.run()
			return
		}
		if !m.Tasks.IsStopped() {
			w.endAfterFailure(err)
		}
	})
}

// reconnect also undoes a pause or a resize in whose middle the last server may have died.
func (m *Manager) reconnect(record sandbox.Record, machine sandbox.Machine) (*client.Client, error) {
	ctx, cancel := wire.WithSilenceTimeout(m.Tasks.Context(), m.Timeouts.Silence, m.Timeouts.Excused)
	defer cancel()
	m.Attachments.TryToMount(machine, record)
	if err := machine.Continue(ctx); err != nil {
		return nil, err
	}
	_ = machine.Resize(ctx, record.Resources, record.Resources) // A guest that has outgrown its size is held by its cgroup.
	agent, err := m.Machines.Reconnect(ctx, machine)
	if err != nil {
		return nil, err
	}
	m.Attachments.TryToTrust(agent, record)
	return agent, nil
}
