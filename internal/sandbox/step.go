package sandbox

import (
	"fmt"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Retention bounds a sandbox's history. The oldest steps go first. Its zero value is no history.
type Retention struct {
	Steps int
	// MiB bounds what the steps take besides the newest, which has the sandbox's own files and always stays.
	MiB int
}

// The defaults and the limits of a history.
const (
	DefaultSteps      = 100
	DefaultHistoryMiB = 4096
	MaxSteps          = 10000
)

func (r *Retention) check() error {
	if r == nil {
		return nil
	}
	if err := CheckRange("history.max_steps", r.Steps, 1, MaxSteps); err != nil {
		return err
	}
	return CheckRange("history.max_mib", r.MiB, 1, MaxDiskMiB)
}

// StepKind is what a step came of.
type StepKind string

// The kinds.
const (
	StartStep   StepKind = "start"
	CommandStep StepKind = "command"
	CellStep    StepKind = "cell"
	MergeStep   StepKind = "merge"
	PromoteStep StepKind = "promote"
	RewindStep  StepKind = "rewind"
	// ChangesStep has what was changed by other means, such as the file routes, a terminal or a program in the background.
	ChangesStep StepKind = "changes"
)

// StepFailure is why a step was not stored.
type StepFailure string

// The failures.
const (
	// StepFoundNoSpace is for a full disk, and for the project's limit on storage.
	StepFoundNoSpace  StepFailure = "no_space"
	StepSaveFailed    StepFailure = "save_failed"
	StepServerStopped StepFailure = "server_stopped"
	StepNodeLost      StepFailure = "node_lost"
	// StepFailureUnknown is for the steps of older builds, which record none.
	StepFailureUnknown StepFailure = "unknown"
)

// Step is a sandbox's whole state just after something was done in it. Nodes send it to each other as JSON, so its fields keep their names.
type Step struct {
	SandboxID string
	Number    int
	Kind      StepKind
	// Command is the beginning of the command or the code.
	Command, ProcessID, Outcome string
	ExitCode                    int
	CreatedAt                   time.Time
	// Snapshot is empty if the step could not be stored. Failure then says why.
	Snapshot      string
	Failure       StepFailure
	FailureDetail string
	// Egress is the sandbox's at the time.
	Egress Egress
	// Settled is false while the step is on its way to the disk. A store only reports it.
	Settled bool
	// Bytes is what the step has added to the earlier ones. Replaced is what the stored step before has, and this one lacks.
	Bytes, Replaced int64

	// DiskStamp is that of its snapshot.
	DiskStamp uint64
}

// FailedWith returns the step without its snapshot. err may be nil, if the cause is not known.
func (s Step) FailedWith(err error) Step {
	s.Snapshot = ""
	s.Failure = StepSaveFailed
	if errdefs.Is(err, errdefs.NoSpace) {
		s.Failure = StepFoundNoSpace
	}
	if err != nil && errdefs.From(err).Code != errdefs.Internal { // Ramet's own errors may name the host's paths.
		s.FailureDetail = fmt.Sprintf("%.300s", err)
	}
	return s
}

// WhyNotStored gives the cause in words, for a step without a snapshot.
func (s Step) WhyNotStored() string {
	switch {
	case s.FailureDetail != "":
		return s.FailureDetail
	case s.Failure == StepSaveFailed:
		return "saving it failed, and the server's log has the error"
	case s.Failure == StepServerStopped:
		return "the server stopped before it was on the disk"
	case s.Failure == StepNodeLost:
		return "its node was lost before it was in the bucket"
	}
	return "there was no room, or the server stopped first"
}

// EndedAs returns the step with the outcome of its command or cell.
func (s Step) EndedAs(process guest.Process) Step {
	s.ProcessID = fmt.Sprintf("%.40s", process.ID)
	s.ExitCode = process.Exit.Code
	s.Outcome = string(process.Exit.Outcome)
	if s.Kind == CellStep {
		s.Outcome = CellOutcome(process.Exit)
	}
	return s
}

// CellOutcome names how a cell ended.
func CellOutcome(exit *guest.Exit) string {
	switch {
	case exit.Outcome == guest.Exited && exit.Code == 0:
		return "ok"
	case exit.Outcome == guest.Exited:
		return "error"
	case exit.Outcome == guest.Signaled:
		return "interpreter_died"
	}
	return string(exit.Outcome)
}

// HistoryLimit names one of a Retention's limits, as the API does.
type HistoryLimit string

// The limits.
const (
	StepsLimit HistoryLimit = "max_steps"
	MiBLimit   HistoryLimit = "max_mib"
)

// Drop is a run of steps that one limit has dropped.
type Drop struct {
	First, Last int
	// Limit is empty, and the times are zero, if the cause is not on record.
	Limit HistoryLimit
	// FirstAt and LastAt are when the run began, and when it last grew.
	FirstAt, LastAt time.Time
}

// Why says in words which limit it was.
func (d Drop) Why(of Retention) string {
	switch d.Limit {
	case StepsLimit:
		return fmt.Sprintf("the history keeps only its last %d (max_steps)", of.Steps)
	case MiBLimit:
		return fmt.Sprintf("the history would have taken more than %d MiB (max_mib)", of.MiB)
	}
	return "the history passed one of its limits, and which is not on record"
}
