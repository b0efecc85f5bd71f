package sandbox

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/sys/errdefs"
)

// fallBack takes a sandbox whose machine is gone back to its last save.
func (r *Record) fallBack(reason Reason, detail string) {
	r.State = Paused
	r.Cause = reason
	r.PausedAt = now()
	r.LostAt = r.PausedAt
	r.LossReported = false
	save := "its last save"
	if !r.SavedAt.IsZero() {
		save += ", of " + r.SavedAt.UTC().Format(time.RFC3339)
		r.goBackTo(r.SavedAt)
	}
	r.Notice = fmt.Sprintf("at %s it went back to %s (%s): %s", r.LostAt.UTC().Format(time.RFC3339), save, reason, detail)
}

// HasLostState reports whether it has gone back to an earlier state unasked, and nobody has accepted that by a resume.
func (r *Record) HasLostState() bool {
	// Any later pause has another time, also one by a node that knows nothing of LostAt.
	return r.State == Paused && !r.LostAt.IsZero() && r.LostAt.Equal(r.PausedAt)
}

// checkNotLost keeps a call from succeeding on a state that its caller does not expect.
func (r *Record) checkNotLost() error {
	if !r.HasLostState() {
		return nil
	}
	return errdefs.New(errdefs.StateLost, "sandbox %s has lost its latest work: %s. To go on from that save, resume it", r.ID, r.Notice)
}

// MarkLossReported lets a resume with AfterReport go ahead.
func (m *Manager) MarkLossReported(ctx context.Context, project, id string) error {
	return m.change(ctx, project, id, func(*instance) error { return nil }, func(paused Record) error {
		if !paused.HasLostState() || paused.LossReported {
			return nil
		}
		paused.LossReported = true
		return m.update(&paused)
	})
}
