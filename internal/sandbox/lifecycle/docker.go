package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/pool"
)

// restartDocker brings Docker back in a sandbox that has booted afresh on its files.
// The sandbox runs even if that fails, since its users may have broken Docker, and must still get at their files.
func (m *Manager) restartDocker(record sandbox.Record, machine *pool.Machine) {
	if !machine.BootedOnFiles || !record.Defaults.Docker {
		return
	}
	// The sandbox's lock is held, so the wait is short. What has begun in the guest goes on after it.
	ctx, cancel := context.WithTimeout(m.Tasks.Context(), m.Timeouts.Start())
	defer cancel()
	err := pool.StartDocker(ctx, machine.Agent, record.Defaults, sandbox.DefaultStackTimeout)
	if err != nil && !m.Tasks.IsStopped() {
		m.Log.Warn("Docker did not come back in a sandbox that has booted on its files", "id", record.ID, "error", err)
	}
}
