package sandbox

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// mostUnstored is how far a sandbox may run ahead of the disk.
const mostUnstored = 8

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

// Step is a sandbox's whole state just after something was done in it.
type Step struct {
	SandboxID string
	Number    int
	Kind      StepKind
	// Command is the beginning of the command or the code.
	Command, ProcessID, Outcome string
	ExitCode                    int
	CreatedAt                   time.Time
	// Snapshot is empty if it could not be stored. Failure then says why.
	Snapshot      string
	Failure       StepFailure
	FailureDetail string
	// Egress is the sandbox's at the time.
	Egress Egress
	// Settled is false while it is on its way to the disk. A store only reports it.
	Settled bool
	// Bytes is what it has added to the earlier steps. Replaced is what the stored step before has, and it lacks.
	Bytes, Replaced int64

	// DiskStamp is its snapshot's.
	DiskStamp uint64

	// savedAt is a moment just before its save. CreatedAt is one just after.
	savedAt time.Time
	// dropsNone leaves the history's limits to the next step.
	dropsNone bool
	// keeping is set if its snapshot was pending when it was recorded.
	keeping *pendingSnapshot
}

// failedWith returns the step without its snapshot. err may be nil, if that is not known.
func (s Step) failedWith(err error) Step {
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

// WhyNotStored says so in words, for a step without a snapshot.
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

func (s Step) endedAs(p guest.Process) Step {
	s.ProcessID, s.Outcome, s.ExitCode = fmt.Sprintf("%.40s", p.ID), string(p.Exit.Outcome), p.Exit.Code
	if s.Kind == CellStep {
		s.Outcome = CellOutcome(p.Exit)
	}
	return s
}

// followEnds leaves the steps of what ends in the background, or after its caller has gone.
func (m *Manager) followEnds(in *instance) {
	_ = in.agent.Ends(m.ctx, func(end guest.End) { // It ends with the channel.
		step := Step{Kind: CommandStep, Command: end.Command}
		if end.Cell {
			step = Step{Kind: CellStep, Command: end.Code}
		}
		m.leaveStep(in, step.endedAs(end.Process))
	})
}

// leaveStep returns at once, and the sandbox's next request waits for the step.
func (m *Manager) leaveStep(in *instance, step Step) {
	done, err := m.begin()
	if err != nil {
		return
	}
	in.turn.Lock()
	go func() {
		defer done()
		defer in.turn.Unlock()
		m.stepLocked(in, step)
	}()
}

func (m *Manager) stepLocked(in *instance, step Step) {
	if in.record.State != Running || in.record.History.Steps == 0 {
		return
	}
	if changes := in.unstepped.take(); step.Kind == ChangesStep {
		step.Command = changes
	}
	step.savedAt = time.Now()
	saved, err := m.saveRunning(in)
	if err != nil {
		m.config.Log.Warn("a step could not be saved", "id", in.record.ID, "error", err)
		step = step.failedWith(explainFullDisk(err))
	} else {
		step = m.stepOf(in.record, step, saved)
	}
	in.unstepped.last = nil
	if m.recordStep(in.record, step) {
		in.unstepped.last = &Step{Snapshot: step.Snapshot, DiskStamp: step.DiskStamp, savedAt: step.savedAt}
	}
}

// stepOf takes over a snapshot, and starts it on its way to the disk.
func (m *Manager) stepOf(record Record, step Step, saved Snapshot) Step {
	step.Snapshot = m.newName(stepPrefix)
	step.DiskStamp = saved.DiskStamp()
	step.keeping = m.keepLater(record.Project, step.Snapshot, saved, func() {})
	return step
}

// recordStep appends a step whose snapshot is kept, or pending, and reports whether it has.
func (m *Manager) recordStep(record Record, step Step) bool {
	if record.History.Steps == 0 {
		return false
	}
	most := record.History.Steps
	if step.dropsNone {
		most++
	}
	step.SandboxID, step.CreatedAt, step.Command = record.ID, now(), fmt.Sprintf("%.1000s", step.Command)
	step.Egress = record.Network.Egress()
	if err := m.config.Store.AppendStep(context.Background(), &step, most); errdefs.Is(err, errdefs.Conflict) {
		return false // A repeated request has found its command done.
	} else if err != nil {
		m.config.Log.Error("a step could not be recorded", "id", record.ID, "error", err)
		return false
	}
	// In order, so that each finds the layers of the one before on the disk.
	done := make(chan struct{})
	m.mu.Lock()
	earlier := m.unstored[record.ID]
	m.unstored[record.ID] = append(earlier, done)
	m.mu.Unlock()
	m.tasks.Go(func() {
		if len(earlier) > 0 {
			<-earlier[len(earlier)-1]
		}
		if err := m.settleStep(record, step); err != nil {
			m.config.Log.Error("a history could not be updated", "id", record.ID, "error", err)
		}
		m.mu.Lock()
		if m.unstored[record.ID] = m.unstored[record.ID][1:]; len(m.unstored[record.ID]) == 0 {
			delete(m.unstored, record.ID)
		}
		m.mu.Unlock()
		close(done)
		m.requestCollection()
	})
	if len(earlier) >= mostUnstored {
		<-earlier[0]
	}
	return true
}

// awaitStored returns once a sandbox's steps and fork points would survive a power cut.
func (m *Manager) awaitStored(record Record) {
	for _, point := range record.Lineage {
		m.awaitKept(point.Snapshot)
	}
	m.awaitSteps(record.ID)
}

// awaitSteps returns once each of a sandbox's steps is on the disk, or never will be.
func (m *Manager) awaitSteps(id string) {
	m.mu.Lock()
	steps := m.unstored[id]
	m.mu.Unlock()
	for _, done := range steps {
		<-done
	}
}

// withHistory returns a sandbox once its last step is recorded.
func (m *Manager) withHistory(ctx context.Context, project, id string) (Record, error) {
	record, err := m.Get(ctx, project, id)
	switch {
	case err != nil:
		return record, err
	case record.State == Ended:
		return record, record.endedError()
	case record.History.Steps == 0:
		return record, errdefs.New(errdefs.Conflict, "sandbox %s keeps no history; create one with history on", record.ID)
	}
	if in := m.instanceOf(project, record.ID); in != nil {
		in.awaitTurn()
	}
	return record, nil
}

// StepPage is a part of a sandbox's history, oldest first.
type StepPage struct {
	Retention Retention
	// Dropped has the steps that would have come before the first of Steps.
	Dropped []Drop
	Steps   []Step
}

// Steps returns a sandbox's history from a number on.
func (m *Manager) Steps(ctx context.Context, project, id string, from, limit int) (StepPage, error) {
	record, err := m.withHistory(ctx, project, id)
	if err != nil {
		return StepPage{}, err
	}
	return m.pageOfSteps(ctx, record, from, limit)
}

func (m *Manager) pageOfSteps(ctx context.Context, record Record, from, limit int) (page StepPage, err error) {
	page.Retention = record.History
	page.Steps, err = m.config.Store.Steps(ctx, record.ID, from, limit)
	if err != nil || len(page.Steps) == 0 {
		return page, err
	}
	page.Dropped, err = m.dropsBetween(ctx, record.ID, from, page.Steps[0].Number)
	return page, err
}

// storedStep returns a step that has a snapshot, or says why there is none.
func (m *Manager) storedStep(ctx context.Context, record Record, number int) (Step, error) {
	page, err := m.pageOfSteps(ctx, record, number, 1)
	if err != nil {
		return Step{}, err
	}
	if len(page.Steps) == 0 || number < 0 {
		return Step{}, errdefs.New(errdefs.NotFound, "sandbox %s has no step %d", record.ID, number)
	}
	step := page.Steps[0]
	if len(page.Dropped) > 0 {
		return Step{}, droppedError(page.Dropped[0], record.History, step.Number)
	}
	if step.Snapshot == "" {
		return Step{}, errdefs.New(errdefs.BadSnapshot, "step %d was not stored: %s", number, step.WhyNotStored())
	}
	return step, nil
}

func (m *Manager) loadStep(ctx context.Context, project, id string, number int, filesOnly bool) (Record, Step, Snapshot, error) {
	record, err := m.withHistory(ctx, project, id)
	if err != nil {
		return record, Step{}, nil, err
	} else if record.Node != m.node() && record.Node != "" {
		return m.borrowFrom(ctx, record.Node, Errand{Project: project, ID: record.ID, Step: &number, FilesOnly: filesOnly})
	}
	step, err := m.storedStep(ctx, record, number)
	if err != nil {
		return record, step, nil, err
	}
	saved, err := m.load(step.Snapshot, filesOnly)
	return record, step, saved, err
}

// Rewind takes a sandbox back, or forward, to one of its steps. It removes none.
func (m *Manager) Rewind(ctx context.Context, project, id string, number int) (Record, error) {
	record, step, saved, err := m.loadStep(ctx, project, id, number, false)
	if err != nil {
		return Record{}, err
	}
	defer saved.Close()
	return m.replace(ctx, project, record.ID, saved, func(record *Record) error {
		record.goBackTo(step.CreatedAt)
		record.Cause = Rewound
		err := m.recordRunning(record)
		if err == nil {
			m.recordStep(*record, Step{
				Kind: RewindStep, Command: fmt.Sprint("to step ", number),
				Snapshot: step.Snapshot, DiskStamp: saved.DiskStamp(), keeping: m.pending.get(step.Snapshot),
			})
		}
		return err
	})
}
