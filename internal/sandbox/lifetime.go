package sandbox

import (
	"cmp"
	"context"
	"math"
	"time"

	"ramet/internal/sys/errdefs"
)

// NoTTL is the time to live of a sandbox that has no deadline.
const NoTTL = time.Duration(math.MaxInt64)

// Idle says what becomes of a sandbox that nobody uses. A zero time never comes.
type Idle struct {
	// After so long without a request, a stream or traffic on a port, it is paused or else deleted.
	After  time.Duration `json:"after_ns,omitempty"`
	Delete bool          `json:"delete,omitempty"`
	// DeletePausedAfter holds for any pause.
	DeletePausedAfter time.Duration `json:"delete_paused_after_ns,omitempty"`
	// FilesOnly holds for a pause at its deadline, or when it is idle.
	FilesOnly bool `json:"files_only,omitempty"`
}

// MaxPausedTime is the longest that Idle can name.
const MaxPausedTime = 10 * 365 * 24 * time.Hour

func (i Idle) check() error {
	if i.Delete && i.After == 0 {
		return errdefs.Field("idle.action", "needs after_ms")
	} else if i.After != 0 && (i.After < time.Second || i.After > MaxTTL) {
		return errdefs.Field("idle.after_ms", "must be from 1000 to %d", MaxTTL.Milliseconds())
	} else if i.DeletePausedAfter < 0 || i.DeletePausedAfter > MaxPausedTime {
		return errdefs.Field("idle.delete_paused_after_ms", "must be from 1 to %d", MaxPausedTime.Milliseconds())
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl == NoTTL {
		return nil
	}
	return within("ttl_ms", int(ttl.Milliseconds()), 1, int(MaxTTL.Milliseconds()))
}

// startTTL sets the deadline, which is zero if there is none.
func (r *Record) startTTL(from time.Time) {
	if r.Deadline = (time.Time{}); r.TTL != NoTTL {
		r.Deadline = from.Add(r.TTL).Truncate(time.Microsecond) // as a store keeps it
	}
	if !r.HoldUntil.IsZero() {
		r.allowHold()
	}
}

// setTTL is for a time that a caller has chosen, which nothing holds off.
func (r *Record) setTTL(ttl time.Duration) {
	r.TTL = ttl
	r.HoldUntil = time.Time{}
}

// hasExpired reports whether its deadline has passed, and no use could hold that off.
func (r *Record) hasExpired() bool {
	return r.timeLeft() <= 0 && r.HoldUntil.Before(now())
}

func (r *Record) timeLeft() time.Duration {
	if r.Deadline.IsZero() {
		return NoTTL
	}
	return time.Until(r.Deadline)
}

// PurgeAt is when a paused sandbox is deleted, or zero.
func (r *Record) PurgeAt() time.Time {
	if r.isSetAside() {
		return r.endOfLife()
	}
	if r.State != Paused || r.Cause == Moved || r.Idle.DeletePausedAfter == 0 {
		return time.Time{}
	}
	return r.PausedAt.Add(r.Idle.DeletePausedAfter)
}

// expire is called at an instance's deadline, when it may have become idle, and after its settings have changed.
func (m *Manager) expire(in *instance) {
	in.turn.Lock()
	defer in.turn.Unlock()
	m.holdDeadline(in)
	left, idleLeft := in.record.timeLeft(), NoTTL
	if in.record.Idle.After > 0 {
		idleLeft = in.record.Idle.After - in.agent.IdleFor()
	}
	var err error
	switch {
	case in.record.State != Running:
	case left > 0 && idleLeft > 0:
		in.expiry.Reset(min(left, idleLeft))
	case m.isShaken():
		in.expiry.Reset(time.Second)
	case left <= 0 && !in.record.IsPersistent():
		err = m.endLocked(in, Expired, "its time to live ran out")
	case left <= 0:
		err = m.pauseLocked(in, in.record.Idle.FilesOnly, Expired, "")
	case in.record.Idle.Delete && !in.record.WasPaused:
		err = m.endLocked(in, Expired, "it was idle for "+in.record.Idle.After.String())
	default:
		err = m.pauseLocked(in, in.record.Idle.FilesOnly, Unused, "it was idle for "+in.record.Idle.After.String())
	}
	if err != nil && in.record.State == Running {
		m.config.Log.Error("a sandbox could not be paused or ended, and runs on", "id", in.record.ID, "error", err)
		if retry := time.Minute; left > 0 {
			in.expiry.Reset(min(left, retry))
		} else {
			in.expiry.Reset(retry)
		}
	}
}

// purgePaused ends the sandboxes that have been paused for as long as they said.
func (m *Manager) purgePaused() {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
		case <-m.ctx.Done():
			return
		}
		if m.isShaken() {
			continue
		}
		due, err := m.config.Store.SandboxesToPurge(m.ctx, now())
		for _, record := range due {
			err = cmp.Or(err, m.change(m.ctx, record.Project, record.ID, func(*instance) error { return nil }, func(paused Record) error {
				if at := paused.PurgeAt(); at.IsZero() || at.After(now()) {
					return nil // It has been resumed or changed since.
				}
				if paused.isSetAside() {
					return m.endPaused(paused, Expired, "its time to live ran out while it was paused: "+paused.Notice)
				}
				return m.endPaused(paused, Expired, "it was paused for "+paused.Idle.DeletePausedAfter.String())
			}))
		}
		if err != nil && m.ctx.Err() == nil && !errdefs.Is(err, errdefs.NotFound) && !errdefs.Is(err, errdefs.SandboxEnded) && !errdefs.Is(err, errdefs.Stopping) {
			m.config.Log.Error("a paused sandbox could not be deleted", "error", err)
		}
	}
}

// Update is a change to a sandbox's settings. It leaves what is nil or zero as it is.
type Update struct {
	// TTL counts from now, or for a paused one from its resume.
	TTL time.Duration
	// OnlyLonger leaves a deadline that is later than TTL.
	OnlyLonger bool
	Labels     map[string]string
	Idle       *Idle
	// DeletePausedAfter changes only that part of Idle.
	DeletePausedAfter *time.Duration
}

// Update changes a running or paused sandbox.
func (m *Manager) Update(ctx context.Context, project, id string, update Update) (Record, error) {
	if err := cmp.Or(checkTTL(cmp.Or(update.TTL, DefaultTTL)), checkLabels(update.Labels), cmp.Or(update.Idle, new(Idle)).check()); err != nil {
		return Record{}, err
	}
	if err := (Idle{DeletePausedAfter: *cmp.Or(update.DeletePausedAfter, new(time.Duration))}).check(); err != nil {
		return Record{}, err
	}
	return m.amend(ctx, project, id, func(record *Record) {
		if update.TTL != 0 && (!update.OnlyLonger || update.TTL > record.timeLeft()) {
			record.setTTL(update.TTL)
			record.startTTL(now())
		}
		if update.Labels != nil {
			record.Labels = update.Labels
		}
		if update.Idle != nil {
			record.Idle = *update.Idle
		}
		if update.DeletePausedAfter != nil {
			record.Idle.DeletePausedAfter = *update.DeletePausedAfter
		}
	})
}
