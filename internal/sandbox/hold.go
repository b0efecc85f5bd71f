package sandbox

import "time"

// A deadline that no caller has set is only there to clear up what was forgotten, so use of the sandbox holds it off.
const (
	// MaxHold is how long it can be held off in all.
	MaxHold = 24 * time.Hour
	// maxHoldMargin is how long a held sandbox outlives its last use, so that a command's caller can still fetch the results.
	maxHoldMargin = time.Minute
)

// allowHold makes the deadline one that use holds off.
func (r *Record) allowHold() {
	if !r.Deadline.IsZero() {
		r.HoldUntil = r.Deadline.Add(MaxHold)
	}
}

// heldDeadline returns the deadline of a sandbox that was last used at some time, which is now for one in use.
func (r *Record) heldDeadline(usedAt time.Time) time.Time {
	wanted := usedAt.Add(min(r.TTL/5, maxHoldMargin)).Truncate(time.Microsecond)
	if wanted.After(r.HoldUntil) {
		wanted = r.HoldUntil
	}
	if wanted.Before(r.Deadline) {
		return r.Deadline
	}
	return wanted
}

// holdDeadline moves a deadline that has come, if the sandbox is in use. It needs the instance's turn.
func (m *Manager) holdDeadline(in *instance) {
	record := in.record
	if record.State != Running || record.timeLeft() > 0 {
		return
	}
	record.Deadline = record.heldDeadline(now().Add(-in.agent.IdleFor()))
	if record.timeLeft() <= 0 {
		return
	}
	m.setRecord(in, record)
	if err := m.update(&record); err != nil { // The next server holds it too, whatever the stored deadline.
		m.config.Log.Warn("a later deadline could not be recorded", "id", record.ID, "error", err)
	}
}
