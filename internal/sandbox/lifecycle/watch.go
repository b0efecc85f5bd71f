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

// watcher is each instance's goroutine.
type watcher struct {
	manager *Manager
	in      *instance.Instance
	// agent is nil if it could not be reached.
	agent *client.Client
}

// run acts on the deadline, on idleness and on the machine's failure, and closes the agent's channel at the end.
func (w watcher) run() {
	record := w.in.Record()
	due := time.NewTimer(min(record.TimeLeft(), cmp.Or(record.Idle.After, sandbox.NoTTL)))
	defer due.Stop()
	for {
		select {
		case <-due.C:
			due.Reset(w.checkExpiry())
		case <-w.in.Changed():
			due.Reset(0)
		case <-w.agent.Done():
			w.endAfterFailure(w.agent.Err())
			return
		case <-w.in.Lifetime().Done():
			w.agent.Close(context.Cause(w.in.Lifetime()))
			return
		case <-w.manager.Tasks.Context().Done():
			w.agent.Close(sandbox.ErrStopping)
			return
		}
	}
}

// endAfterFailure ends a sandbox whose agent no longer answers, with the reason that its machine gives.
func (w watcher) endAfterFailure(cause error) {
	unlock, isRunning := w.in.Lock()
	if !isRunning {
		return
	}
	defer unlock()
	w.in.TakeLastReading()
	death := w.manager.Machines.Destroy(w.in.Machine())
	reason, detail := explainFailure(death, cause)
	w.manager.Log.Warn("a sandbox failed", "id", w.in.ID(), "reason", reason, "error", cause, "log", death.Log)
	_ = w.manager.EndLocked(w.in, reason, detail) // A failure has been logged.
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
