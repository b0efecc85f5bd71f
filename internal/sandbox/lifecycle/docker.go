package lifecycle

import (
	"context"
	"errors"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/docker"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/pool"
)

const errorFileTimeout = 10 * time.Second

var errStillStarting = errors.New("it was still starting when the server stopped waiting")

// restartDocker brings Docker back in a sandbox that has booted afresh on its files.
// The sandbox runs even if that fails, since its users may have broken Docker, and must still get at their files.
func (m *Manager) restartDocker(record sandbox.Record, machine *pool.Machine) {
	if !machine.BootedOnFiles || !record.Defaults.Docker {
		return
	}
	// The sandbox's lock is held, so the wait is short. What has begun in the guest goes on after it.
	ctx, cancel := context.WithTimeoutCause(m.Tasks.Context(), m.Timeouts.Start(), errStillStarting)
	defer cancel()
	err := pool.StartDocker(ctx, machine.Agent, record.Defaults, sandbox.DefaultStackTimeout)
	if err == nil || m.Tasks.IsStopped() {
		return
	}
	m.Log.Warn("Docker did not come back in a sandbox that has booted on its files", "id", record.ID, "error", err)
	m.leaveDockerError(machine, err)
}

// leaveDockerError puts the cause where the sandbox's users can read it, since they cannot read the server's log.
func (m *Manager) leaveDockerError(machine *pool.Machine, cause error) {
	ctx, cancel := context.WithTimeout(m.Tasks.Context(), errorFileTimeout)
	defer cancel()
	file := guest.FileRequest{Path: docker.ErrorFile, User: "root"}
	_, _ = machine.Agent.Write(ctx, file, strings.NewReader(cause.Error()+"\n")) // The log has it too.
}
