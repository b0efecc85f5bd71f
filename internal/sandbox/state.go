package sandbox

import (
	"cmp"
	"fmt"

	"ramet/internal/sys/errdefs"
)

// State is what a sandbox's record stores, and the API shows, of its phase.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
	Ended   State = "ended"
)

// Phase is where a sandbox is in its life. It is finer than State: three phases are all stored as Paused.
type Phase string

// The phases.
const (
	// PhaseNew is that of a record which is not stored yet.
	PhaseNew     Phase = "new"
	PhaseRunning Phase = "running"
	PhasePaused  Phase = "paused"
	// PhaseMigrating is a pause on the way to another node, or across a stop of the host. It ends by itself.
	PhaseMigrating Phase = "migrating"
	// PhaseStateLost is a pause that lacks the sandbox's latest work. It lasts until a caller accepts the loss.
	PhaseStateLost Phase = "state lost"
	PhaseEnded     Phase = "ended"
)

// Event is something that happens to a sandbox.
type Event string

// The events.
const (
	// EventStart is a create or a fork.
	EventStart   Event = "start"
	EventPause   Event = "pause"
	EventMigrate Event = "migrate"
	// EventLoseState takes a sandbox back to a save that is not its latest state.
	EventLoseState Event = "lose state"
	// EventResume is a resume that a caller has asked for, and EventAutoResume one that follows from a use or a migration.
	EventResume     Event = "resume"
	EventAutoResume Event = "auto-resume"
	// EventReplace is a rewind, a rollback or a promotion.
	EventReplace Event = "replace"
	EventEnd     Event = "end"
	// EventDismiss is the deletion of a sandbox that has ended by itself.
	EventDismiss Event = "dismiss"
)

// transitions is the whole state machine. An event that a phase does not list is refused.
var transitions = map[Phase]map[Event]Phase{
	PhaseNew: {
		EventStart: PhaseRunning,
	},
	PhaseRunning: {
		EventPause:     PhasePaused,
		EventMigrate:   PhaseMigrating,
		EventLoseState: PhaseStateLost,
		EventReplace:   PhaseRunning,
		EventEnd:       PhaseEnded,
	},
	PhasePaused: {
		EventPause:      PhasePaused,
		EventResume:     PhaseRunning,
		EventAutoResume: PhaseRunning,
		EventReplace:    PhaseRunning,
		EventEnd:        PhaseEnded,
	},
	PhaseMigrating: {
		EventPause:      PhasePaused,
		EventResume:     PhaseRunning,
		EventAutoResume: PhaseRunning,
		EventReplace:    PhaseRunning,
		EventEnd:        PhaseEnded,
	},
	PhaseStateLost: {
		EventResume:  PhaseRunning,
		EventReplace: PhaseRunning,
		EventEnd:     PhaseEnded,
	},
	PhaseEnded: {
		EventDismiss: PhaseEnded,
	},
}

// Phase derives the phase from the stored fields.
func (r *Record) Phase() Phase {
	switch {
	case r.State == Running:
		return PhaseRunning
	case r.State == Ended:
		return PhaseEnded
	case r.State != Paused:
		return PhaseNew
	// Any later pause has another time, also one by a node that knows nothing of LostAt.
	case !r.LostAt.IsZero() && r.LostAt.Equal(r.PausedAt):
		return PhaseStateLost
	case r.Cause == Moved:
		return PhaseMigrating
	}
	return PhasePaused
}

// Check returns the error with which Transition would refuse an event.
func (r *Record) Check(event Event) error {
	phase := r.Phase()
	if _, allowed := transitions[phase][event]; allowed {
		return nil
	}
	if phase == PhaseStateLost || phase == PhaseEnded {
		return r.NotRunningError()
	}
	return fmt.Errorf("sandbox %s cannot %s in the phase %q", r.ID, event, phase)
}

// Transition is the only code that changes a sandbox's state. It changes nothing if it refuses the event.
func (r *Record) Transition(event Event, reason Reason) error {
	if err := r.Check(event); err != nil {
		return err
	}
	from := r.Phase()
	to := transitions[from][event]
	switch to {
	case PhaseRunning:
		r.State = Running
		r.Cause = reason
	case PhaseEnded:
		r.State = Ended
		r.EndReason = reason
		r.EndedAt = Now()
	default:
		r.State = Paused
		r.Cause = reason
		if from == PhaseRunning {
			r.PausedAt = Now()
		}
	}
	if to == PhaseStateLost {
		r.LostAt = r.PausedAt
		r.LossReported = false
	}
	return nil
}

// HasLostState reports whether the sandbox has gone back to an earlier state unasked, and no caller has accepted that.
func (r *Record) HasLostState() bool {
	return r.Phase() == PhaseStateLost
}

// IsMigrating reports whether the sandbox is paused only until some node resumes it.
func (r *Record) IsMigrating() bool {
	return r.Phase() == PhaseMigrating
}

// NotRunningError tells a caller why the sandbox takes no command.
func (r *Record) NotRunningError() error {
	switch r.Phase() {
	case PhaseStateLost:
		return errdefs.New(errdefs.StateLost, "sandbox %s has lost its latest work: %s. To go on from that save, resume it", r.ID, r.Notice)
	case PhaseMigrating:
		return ErrMigrating
	case PhasePaused:
		return errdefs.New(errdefs.SandboxPaused, "sandbox %s is paused: %s", r.ID, cmp.Or(r.Notice, "its next use resumes it"))
	}
	return errdefs.New(errdefs.SandboxEnded, "sandbox %s has ended (%s): %s", r.ID, r.EndReason, r.EndDetail)
}
