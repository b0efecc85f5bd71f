package lifecycle

import (
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
)

// endedRecord returns a running sandbox's record after an end. If nobody has asked for that
// end, and the sandbox has a history but no save, it falls back on its newest stored step.
func (m *Manager) endedRecord(record sandbox.Record, reason sandbox.Reason, detail string) (sandbox.Record, error) {
	if !reason.IsFinal() && record.Snapshot == "" && record.HasHistory() {
		if err := m.saveNewestStep(&record); err != nil {
			m.Log.Warn("a sandbox cannot go back to its last step", "id", record.ID, "error", err)
		}
	}
	err := record.End(reason, detail)
	return record, err
}

// saveNewestStep makes a step the sandbox's save. That gets a name of its own, since a save and a step are deleted at different times.
func (m *Manager) saveNewestStep(record *sandbox.Record) error {
	step, found, err := m.History.NewestStoredStep(*record)
	if !found {
		return err
	}
	saved, err := m.Checkpoints.Load(step.Snapshot, sandbox.WithMemory)
	if err != nil {
		return err
	}
	defer saved.Close()
	target := checkpoint.Target{Project: record.Project, Name: m.IDs.NewSnapshot(), Priority: checkpoint.ForcedPause}
	if err := m.Checkpoints.PutUnrecorded(target, saved); err != nil {
		return err
	}
	if err := m.Cluster.ShareWithSteps(*record, target.Name); err != nil {
		m.Checkpoints.Delete(target.Name)
		return err
	}
	record.Snapshot = target.Name
	record.SavedAt = step.CreatedAt
	return nil
}
