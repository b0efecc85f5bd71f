package sandbox

import (
	"context"
	"errors"
	"fmt"
)

// reconcile makes the records and the host agree. It waits for no guest.
func (m *Manager) reconcile(ctx context.Context) error {
	if err := m.config.Store.AbandonUnsettledSteps(ctx); err != nil { // They are refused when they are used.
		m.config.Log.Error("half-stored steps could not be marked", "error", err)
	}
	running, runningErr := m.config.Store.Sandboxes(ctx, Query{State: Running, Node: m.node()})
	kept, keptErr := m.config.Snapshots.List()
	needed, neededErr := m.config.Store.SnapshotsInUse(ctx, "")
	if err := errors.Join(runningErr, keptErr, neededErr); err != nil {
		return fmt.Errorf("read the records: %w", err)
	}
	found, err := m.config.Runtime.Recover()
	if err != nil {
		return fmt.Errorf("recover the sandboxes: %w", err)
	}
	unclaimed := make(map[string]Machine, len(found))
	for _, machine := range found {
		unclaimed[machine.ID()] = machine
	}
	adopted := 0
	for _, record := range running {
		before, machine := record, unclaimed[record.MachineID]
		switch {
		case record.hasExpired() && !record.IsPersistent():
			record.end(Expired, "its time to live ran out")
		case record.Template == BuildLabel:
			record.end(Deleted, "its build ended with the last server")
		case machine == nil:
			record.end(Lost, "it was gone when the server started, as after a reboot")
		default:
			delete(unclaimed, record.MachineID)
			m.admission.adopt(record.Resources)
			m.config.Quotas.Adopt(record.Project, record.use())
			m.adopt(record, machine, nil)
			adopted++
			continue
		}
		if err := m.write(before, record); err != nil { // Not fatal: sweeping may be what frees a full disk.
			m.config.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", err)
		} else if record.Snapshot == "" {
			m.discard(before.Snapshot)
		}
	}
	for _, machine := range unclaimed {
		_ = machine.SetIdle(false) // A pool entry would die slowly on a busy host.
		m.machines.destroyLater(machine, nil)
	}
	m.requestCollection()
	for _, name := range without(kept, needed) {
		m.machines.destroying.Go(func() { m.discard(name) })
	}
	if len(found) > 0 {
		m.config.Log.Info("recovered", "sandboxes", adopted, "swept", len(found)-adopted)
	}
	return nil
}
