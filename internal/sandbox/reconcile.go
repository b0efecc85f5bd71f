package sandbox

import (
	"context"
	"fmt"
	"time"
)

// reconcile makes the records and the host agree. It waits for no guest and no clean-up.
func (m *Manager) reconcile(ctx context.Context) error {
	records, err := m.config.Store.Sandboxes(ctx, Query{State: Running})
	if err != nil {
		return fmt.Errorf("read the records: %w", err)
	}
	found, err := m.config.Backend.Recover()
	if err != nil {
		return fmt.Errorf("recover the sandboxes: %w", err)
	}
	unclaimed := make(map[string]Machine, len(found))
	for _, machine := range found {
		unclaimed[machine.ID()] = machine
	}
	for _, record := range records {
		machine := unclaimed[record.ID]
		switch {
		case !record.Deadline.After(time.Now()):
			record.end(Expired, "its time to live ran out")
		case machine == nil:
			record.end(Lost, "it was gone when the server started, as after a reboot")
		default:
			delete(unclaimed, record.ID)
			m.admission.adopt(record.Shape)
			m.adopt(record, machine, nil)
			continue
		}
		if err := m.config.Store.UpdateSandbox(ctx, &record); err != nil {
			// Sweeping may be what frees a full disk.
			m.config.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", err)
		}
	}
	for _, machine := range unclaimed {
		_ = machine.SetIdle(false) // A pool entry would die slowly on a busy host.
		m.machines.destroyLater(machine, nil)
	}
	if len(found) > 0 {
		m.config.Log.Info("recovered", "sandboxes", len(found)-len(unclaimed), "swept", len(unclaimed))
	}
	return nil
}
