package lifecycle

import (
	"context"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

const (
	expiredDetail = "its time to live ran out"
	// expiryRetry follows a pause or an end that has failed.
	expiryRetry = time.Minute
)

// checkExpiry pauses or ends a sandbox whose deadline has come, or which is idle. It returns how long to wait until the next check.
func (w watcher) checkExpiry() time.Duration {
	unlock, isRunning := w.in.Lock()
	if !isRunning {
		return sandbox.NoTTL
	}
	defer unlock()
	record := w.holdDeadline()
	timeLeft := record.TimeLeft()
	idleLeft := sandbox.NoTTL
	if record.Idle.After > 0 {
		idleLeft = record.Idle.After - w.agent.IdleFor()
	}
	if timeLeft > 0 && idleLeft > 0 {
		return min(timeLeft, idleLeft)
	}
	if w.manager.Cluster.LeaseInDoubt() {
		return time.Second
	}

	if timeLeft <= 0 {
		w.logIfRunsOn(w.expire())
		return expiryRetry
	}
	w.logIfRunsOn(w.stopIdle())
	return min(timeLeft, expiryRetry)
}

func (w watcher) logIfRunsOn(err error) {
	if err != nil && !w.in.HasEnded() {
		w.manager.Log.Error("a sandbox could not be paused or ended, and runs on", "id", w.in.ID(), "error", err)
	}
}

// holdDeadline moves a deadline that has come, if the sandbox is in use and no caller has set that deadline.
func (w watcher) holdDeadline() sandbox.Record {
	record := w.in.Record()
	if record.TimeLeft() > 0 {
		return record
	}
	held := record
	held.Deadline = record.HeldDeadline(sandbox.Now().Add(-w.agent.IdleFor()))
	if held.TimeLeft() <= 0 {
		return record
	}
	w.in.SetRecord(held)
	if err := w.manager.Sandboxes.Update(&held); err != nil { // The next server holds it too, whatever the stored deadline.
		w.manager.Log.Warn("a later deadline could not be recorded", "id", held.ID, "error", err)
	}
	return held
}

func (w watcher) expire() error {
	record := w.in.Record()
	if !record.IsPersistent() {
		return w.manager.EndLocked(w.in, sandbox.Expired, expiredDetail)
	}
	_, err := w.manager.PauseLocked(w.in, sandbox.PauseOptions{Cause: sandbox.Expired, FilesOnly: record.Idle.FilesOnly})
	return err
}

func (w watcher) stopIdle() error {
	record := w.in.Record()
	why := "it was idle for " + record.Idle.After.String()
	if record.Idle.Delete && !record.WasPaused {
		return w.manager.EndLocked(w.in, sandbox.Expired, why)
	}
	_, err := w.manager.PauseLocked(w.in, sandbox.PauseOptions{Cause: sandbox.Unused, Notice: why, FilesOnly: record.Idle.FilesOnly})
	return err
}

// purgePaused ends the sandboxes that have been paused for as long as they may be.
func (m *Manager) purgePaused() {
	if m.Cluster.LeaseInDoubt() {
		return
	}
	ctx := m.Tasks.Context()
	due, err := m.Records.SandboxesToPurge(ctx, sandbox.Now())
	m.logFailedPurge(err)
	for _, record := range due {
		_, err := m.Sandboxes.Change(ctx, record.Project, record.ID, instance.Change{Paused: m.purge})
		m.logFailedPurge(err)
	}
}

func (m *Manager) logFailedPurge(err error) {
	if err == nil || m.Tasks.IsStopped() || sandbox.IsGone(err) || errdefs.Is(err, errdefs.Stopping) {
		return
	}
	m.Log.Error("a paused sandbox could not be deleted", "error", err)
}

func (m *Manager) purge(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
	at := paused.PurgeAt()
	if at.IsZero() || at.After(sandbox.Now()) { // It has been resumed or changed since.
		return paused, nil
	}
	if paused.IsEvicted() {
		return m.endPaused(paused, sandbox.Expired, expiredDetail+" while it was paused: "+paused.Notice)
	}
	return m.endPaused(paused, sandbox.Expired, "it was paused for "+paused.Idle.DeletePausedAfter.String())
}
