package sandbox

import (
	"context"
	"fmt"
	"syscall"

	"ramet/internal/fault"
)

// KeepRunning stores each running sandbox, which runs on. It returns their records as if they had been
// paused, each beside the pause that it had before. No stored record names the new ones; release removes them.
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
		if err != nil && !fault.Is(err, fault.NotFound) && !fault.Is(err, fault.SandboxEnded) {
			release()
			return nil, nil, fmt.Errorf("save sandbox %s: %w", record.ID, explainFullDisk(err))
		} else if err == nil {
			copies = append(copies, kept)
		}
	}
	return copies, release, nil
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
	kept.State, kept.PausedAt, kept.Snapshot, kept.Cause = Paused, now(), newSnapshotID(), Restored
	kept.Notice, kept.Idle.DeletePausedAfter = "it was running when its server was backed up", 0 // Nobody has had the chance to resume it.
	return kept, m.config.Backend.Keep(kept.Snapshot, saved, false, func(bytes int64) error {
		if m.config.Host.DiskLeft() < m.reservedDisk.Load()+bytes {
			return syscall.ENOSPC
		}
		return nil
	})
}
