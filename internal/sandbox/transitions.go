package sandbox

import (
	"fmt"
	"time"
)

// These methods choose an event, and set the fields that go with it.

// Start makes a new record that of a running sandbox, which takes its first machine's id.
func (r *Record) Start(machineID string) error {
	if err := r.Transition(EventStart, ""); err != nil {
		return err
	}
	r.ID = machineID
	r.MachineID = machineID
	r.Token = newToken(machineID)
	r.CreatedAt = Now()
	r.StartTTL(r.CreatedAt)
	return nil
}

// PauseOptions say why and how a sandbox is paused.
type PauseOptions struct {
	Cause  Reason
	Notice string
	// FilesOnly leaves out the memory, and so ends the sandbox's programs.
	FilesOnly bool
}

func (o PauseOptions) event() Event {
	switch {
	case o.Cause == Moved:
		return EventMigrate
	case o.FilesOnly && o.Cause.IsShortage(): // Nobody has asked for the programs to end.
		return EventLoseState
	}
	return EventPause
}

// Pause marks a running sandbox as paused now. The caller has yet to store its snapshot.
func (r *Record) Pause(options PauseOptions) error {
	if err := r.Transition(options.event(), options.Cause); err != nil {
		return err
	}
	r.Notice = options.Notice
	r.SavedAt = r.PausedAt
	if options.Cause.isRequestedPause() {
		r.WasPaused = true
	}
	return nil
}

// KeepPaused turns a pause that Ramet has made into one that was asked for.
// It refuses a sandbox that has lost state, since success would say that the lost work is safe.
func (r *Record) KeepPaused() (changed bool, err error) {
	if r.WasPaused && r.Phase() == PhasePaused {
		return false, nil
	}
	if err := r.Transition(EventPause, Requested); err != nil {
		return false, err
	}
	r.WasPaused = true
	r.Notice = ""
	return true, nil
}

// RunOn gives a running or paused sandbox another machine. A pause restarts the time to live, and a migration does not.
func (r *Record) RunOn(machineID string, event Event, cause Reason) error {
	from := r.Phase()
	if err := r.Transition(event, cause); err != nil {
		return err
	}
	r.MachineID = machineID
	r.Archived = false
	if from != PhaseRunning && from != PhaseMigrating {
		r.StartTTL(Now())
	}
	return nil
}

// TakeOver gives a sandbox the machine and the state of a running fork, and ends the fork.
func (r *Record) TakeOver(fork *Record) error {
	if err := r.RunOn(fork.MachineID, EventReplace, Promoted); err != nil {
		return err
	}
	r.Notice = ""
	r.Resources = fork.Resources
	r.WasPaused = r.WasPaused || fork.WasPaused
	if fork.Snapshot != "" {
		r.Snapshot = fork.Snapshot
		r.SavedAt = fork.SavedAt
	}
	r.Network = r.Network.NarrowedBy(fork.Network.Egress())
	r.NoteMerge(*fork, ForkPoint{Parent: fork.ID, At: Now()})
	return fork.End(Promoted, "it goes on as sandbox "+r.ID)
}

// End ends a sandbox. If the reason is not final and the sandbox has a save, it falls back on that save instead.
func (r *Record) End(reason Reason, detail string) error {
	if r.Snapshot != "" && !reason.IsFinal() {
		return r.fallBack(reason, detail)
	}
	if err := r.Transition(EventEnd, reason); err != nil {
		return err
	}
	r.EndDetail = detail
	r.Snapshot = ""
	r.SavedAt = time.Time{}
	// These hold secrets and disk space, and are of no more use.
	r.Env = nil
	r.Token = ""
	r.Lineage = nil
	return nil
}

// FallsBackOnSteps reports whether a step is all that the sandbox could go back to.
func (r *Record) FallsBackOnSteps() bool {
	return r.Snapshot == "" && r.HasHistory()
}

func (r *Record) fallBack(reason Reason, detail string) error {
	if err := r.Transition(EventLoseState, reason); err != nil {
		return err
	}
	save := "its last save"
	if !r.SavedAt.IsZero() {
		save += ", of " + r.SavedAt.UTC().Format(time.RFC3339)
		r.ForgetMergesAfter(r.SavedAt)
	}
	r.Notice = fmt.Sprintf("at %s it went back to %s (%s): %s", r.LostAt.UTC().Format(time.RFC3339), save, reason, detail)
	return nil
}

// Dismiss marks a sandbox that has ended by itself as deleted.
func (r *Record) Dismiss() error {
	detail := fmt.Sprintf("it was deleted after it had ended (%s): %s", r.EndReason, r.EndDetail)
	if err := r.Transition(EventDismiss, Deleted); err != nil {
		return err
	}
	r.EndDetail = detail
	return nil
}

// LoseNode changes the record of a running sandbox whose node is lost.
func (r *Record) LoseNode() error {
	return r.End(Lost, "its node, "+r.Node+", was lost")
}

// BackupCopy is a running sandbox's record with a snapshot that was stored only for a backup.
type BackupCopy struct {
	Record
	// Replaces is the save that the sandbox had before.
	Replaces string
}

// AsRestored returns what a backup holds for a running sandbox. The copies may be from before it was resumed, replaced or promoted.
func AsRestored(record Record, byMachine, byID map[string]BackupCopy) (Record, error) {
	if copied, found := byMachine[record.MachineID]; found {
		record.Snapshot = copied.Snapshot
	} else if copied, found := byID[record.ID]; found && copied.Replaces == record.Snapshot {
		record.Snapshot = copied.Snapshot
	}
	if record.Snapshot == "" {
		return record, nil
	}
	if err := record.Transition(EventPause, Restored); err != nil {
		return Record{}, err
	}
	record.Notice = "it was running when its server was backed up"
	record.Idle.DeletePausedAfter = 0 // Nobody has had the chance to resume it.
	return record, nil
}
