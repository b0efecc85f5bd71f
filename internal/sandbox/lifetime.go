package sandbox

import (
	"math"
	"time"

	"ramet/internal/sys/errdefs"
)

// Times to live.
const (
	DefaultTTL = 5 * time.Minute
	MaxTTL     = 30 * 24 * time.Hour
	// NoTTL is that of a sandbox which has no deadline.
	NoTTL = time.Duration(math.MaxInt64)
)

// A deadline that no caller has set is only there to clear up what was forgotten, so use of the sandbox holds it off.
const (
	// MaxHold is how long such a deadline can be held off in all.
	MaxHold = 24 * time.Hour
	// maxHoldMargin is how long a held sandbox outlives its last use, so that a command's caller can still fetch the results.
	maxHoldMargin = time.Minute
)

// MaxPausedTime is the longest retention that Idle can name.
const MaxPausedTime = 10 * 365 * 24 * time.Hour

// Idle says what becomes of a sandbox that nobody uses. A zero time never comes.
type Idle struct {
	// After so long without a request, a stream or traffic on a port, the sandbox is paused, or with Delete deleted.
	After  time.Duration `json:"after_ns,omitempty"`
	Delete bool          `json:"delete,omitempty"`
	// DeletePausedAfter holds for any pause.
	DeletePausedAfter time.Duration `json:"delete_paused_after_ns,omitempty"`
	// FilesOnly holds for a pause at the deadline, or when the sandbox is idle.
	FilesOnly bool `json:"files_only,omitempty"`
}

// Check refuses times that are past the limits.
func (i Idle) Check() error {
	if i.Delete && i.After == 0 {
		return errdefs.Field("idle.action", "needs after_ms")
	}
	if i.After != 0 && (i.After < time.Second || i.After > MaxTTL) {
		return errdefs.Field("idle.after_ms", "must be from 1000 to %d", MaxTTL.Milliseconds())
	}
	if i.DeletePausedAfter < 0 || i.DeletePausedAfter > MaxPausedTime {
		return errdefs.Field("idle.delete_paused_after_ms", "must be from 1 to %d", MaxPausedTime.Milliseconds())
	}
	return nil
}

// CheckTTL refuses a time to live that is past the limits. Zero stands for the default.
func CheckTTL(ttl time.Duration) error {
	if ttl == 0 || ttl == NoTTL {
		return nil
	}
	return CheckRange("ttl_ms", int(ttl.Milliseconds()), 1, int(MaxTTL.Milliseconds()))
}

// StartTTL sets the deadline, which is zero if there is none.
func (r *Record) StartTTL(from time.Time) {
	if r.TTL == NoTTL {
		r.Deadline = time.Time{}
		return
	}
	r.Deadline = from.Add(r.TTL).Truncate(time.Microsecond) // That is as precise as a store.
	if !r.HoldUntil.IsZero() {
		r.AllowHold()
	}
}

// SetTTL sets a time to live that a caller has chosen, which no use holds off.
func (r *Record) SetTTL(ttl time.Duration) {
	r.TTL = ttl
	r.HoldUntil = time.Time{}
}

// AllowHold makes the deadline one that use holds off.
func (r *Record) AllowHold() {
	if !r.Deadline.IsZero() {
		r.HoldUntil = r.Deadline.Add(MaxHold)
	}
}

// HeldDeadline returns the deadline of a sandbox that was last used at some time.
func (r *Record) HeldDeadline(usedAt time.Time) time.Time {
	wanted := usedAt.Add(min(r.TTL/5, maxHoldMargin)).Truncate(time.Microsecond)
	if wanted.After(r.HoldUntil) {
		wanted = r.HoldUntil
	}
	if wanted.Before(r.Deadline) {
		return r.Deadline
	}
	return wanted
}

// TimeLeft is the time until the deadline, or NoTTL.
func (r *Record) TimeLeft() time.Duration {
	if r.Deadline.IsZero() {
		return NoTTL
	}
	return time.Until(r.Deadline)
}

// HasExpired reports whether the deadline has passed, and no use could hold it off.
func (r *Record) HasExpired() bool {
	return r.TimeLeft() <= 0 && r.HoldUntil.Before(Now())
}

// IsEvicted reports whether the sandbox is paused only because of a shortage or a crash, and is not persistent. It then keeps its deadline.
func (r *Record) IsEvicted() bool {
	isUnasked := r.Cause.IsShortage() || r.HasLostState()
	return r.State == Paused && isUnasked && !r.IsPersistent() && !r.Deadline.IsZero()
}

// PurgeAt is when a paused sandbox is deleted, or zero.
func (r *Record) PurgeAt() time.Time {
	if r.IsEvicted() {
		return r.purgeEvictedAt()
	}
	if r.State != Paused || r.IsMigrating() || r.Idle.DeletePausedAfter == 0 {
		return time.Time{}
	}
	return r.PausedAt.Add(r.Idle.DeletePausedAfter)
}

// purgeEvictedAt gives the user an hour to come back unless a caller has set the deadline, since a command may have been holding that off.
func (r *Record) purgeEvictedAt() time.Time {
	end := r.Deadline
	afterAnHour := r.PausedAt.Add(time.Hour)
	if afterAnHour.After(end) && afterAnHour.Before(r.HoldUntil) {
		end = afterAnHour
	}
	retainedUntil := r.PausedAt.Add(r.Idle.DeletePausedAfter)
	if r.Idle.DeletePausedAfter > 0 && retainedUntil.Before(end) {
		end = retainedUntil
	}
	return end
}
