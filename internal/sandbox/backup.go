package sandbox

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/sys/errdefs"
)

// KeepRunning stores each running sandbox, which runs on. It returns their records with the
// new snapshots, each beside the pause that it had before. No stored record names the new ones; release removes them.
func (m *Manager) KeepRunning(ctx context.Context) (copies []RunningCopy, release func(), err error) {
	release = func() {
		for _, kept := range copies {
			m.discard(kept.Snapshot)
		}
	}
	for _, in := range m.instances() {
		m.mu.Lock()
		record := in.record
		m.mu.Unlock()
		if record.Template == BuildLabel {
			continue
		}
		kept, err := m.keepRunning(ctx, record)
		if err != nil && !errdefs.Is(err, errdefs.NotFound) && !errdefs.Is(err, errdefs.SandboxEnded) && !m.hasFailed(in) {
			release()
			return nil, nil, fmt.Errorf("save sandbox %s: %w", record.ID, explainFullDisk(err))
		} else if err == nil {
			copies = append(copies, kept)
		}
	}
	return copies, release, nil
}

// hasFailed waits a moment, since an end is noticed after the call that it has broken.
func (m *Manager) hasFailed(in *instance) bool {
	select {
	case <-in.ended:
		return true
	case <-time.After(time.Second):
		return false
	}
}

// AsRestored returns what a backup holds for a running sandbox. copies may be from before it was resumed, replaced or promoted.
func AsRestored(record Record, byMachine, byID map[string]RunningCopy) Record {
	if kept, found := byMachine[record.MachineID]; found {
		record.Snapshot = kept.Snapshot
	} else if kept, found := byID[record.ID]; found && kept.Replaces == record.Snapshot {
		record.Snapshot = kept.Snapshot
	}
	if record.Snapshot != "" {
		record.State, record.PausedAt, record.Cause = Paused, now(), Restored
		record.Notice, record.Idle.DeletePausedAfter = "it was running when its server was backed up", 0 // Nobody has had the chance to resume it.
	}
	return record
}

// RunningCopy is a pause that never was.
type RunningCopy struct {
	Record
	Replaces string
}

func (m *Manager) keepRunning(ctx context.Context, of Record) (RunningCopy, error) {
	record, saved, err := m.capture(ctx, of.Project, of.ID, false)
	if err != nil {
		return RunningCopy{}, err
	}
	defer saved.Close()
	m.awaitStored(record)
	kept := RunningCopy{record, record.Snapshot}
	kept.Snapshot = m.newSnapshotID()
	return kept, m.keepAside(kept.Snapshot, saved, false)
}
