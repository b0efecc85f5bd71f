package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

// watch is each instance's goroutine. It acts on the deadline, on idleness and on the machine's failure, and closes the agent's channel at the end.
func (m *Manager) watch(in *instance.Instance, agent *client.Client) {
	record := in.Record()
	due := time.NewTimer(min(record.TimeLeft(), cmp.Or(record.Idle.After, sandbox.NoTTL)))
	defer due.Stop()
	for {
		select {
		case <-due.C:
			due.Reset(m.checkExpiry(in, agent))
		case <-in.Changed():
			due.Reset(0)
		case <-agent.Done():
			m.endAfterFailure(in, agent.Err())
			return
		case <-in.Lifetime().Done():
			agent.Close(context.Cause(in.Lifetime()))
			return
		case <-m.Tasks.Context().Done():
			agent.Close(sandbox.ErrStopping)
			return
		}
	}
}

// endAfterFailure ends a sandbox whose agent no longer answers, with the reason that its machine gives.
func (m *Manager) endAfterFailure(in *instance.Instance, cause error) {
	unlock, isRunning := in.Lock()
	if !isRunning {
		return
	}
	defer unlock()
	in.TakeLastReading()
	death := m.Machines.Destroy(in.Machine())
	reason, detail := explainFailure(death, cause)
	m.Log.Warn("a sandbox failed", "id", in.ID(), "reason", reason, "error", cause, "log", death.Log)
	_ = m.EndLocked(in, reason, detail) // A failure has been logged.
}

func explainFailure(death sandbox.Death, cause error) (reason sandbox.Reason, detail string) {
	switch {
	case death.OutOfMemory:
		return sandbox.OutOfMemory, "it passed its memory limit in a way that killing one of its processes could not stop"
	case errors.Is(cause, wire.ErrProtocol) || errors.Is(cause, wire.ErrSilent):
		return sandbox.GuestFailed, cause.Error()
	}
	return sandbox.Lost, cmp.Or(death.Cause, "its kernel or agent stopped unexpectedly")
}
