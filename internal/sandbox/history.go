package sandbox

import (
	"context"
	"fmt"
	"time"

	"ramet/internal/fault"
	"ramet/internal/guest"
)

// Retention bounds a sandbox's history. The oldest steps go first. Its zero value is no history.
type Retention struct{ Steps, MiB int }

// The defaults and the limits.
const (
	DefaultSteps      = 100
	DefaultHistoryMiB = 4096
	MaxSteps          = 10000
	// mostUnstored is how far a sandbox may run ahead of the disk.
	mostUnstored = 8
)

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
	// Snapshot is empty if it could not be stored.
	Snapshot string
	// Bytes is what it adds to the step before.
	Bytes int64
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
	saved, err := m.saveRunning(in)
	if err != nil {
		m.config.Log.Warn("a step could not be saved", "id", in.record.ID, "error", err)
	} else {
		step.Snapshot = m.newName(stepPrefix)
		m.keepLater(in.project, step.Snapshot, saved, func() {})
	}
	m.recordStep(in.record, step)
}

// recordStep appends a step whose snapshot is kept, or pending.
func (m *Manager) recordStep(record Record, step Step) {
	if record.History.Steps == 0 {
		return
	}
	step.SandboxID, step.CreatedAt, step.Command = record.ID, now(), fmt.Sprintf("%.1000s", step.Command)
	if err := m.config.Store.AppendStep(context.Background(), &step, record.History.Steps); fault.Is(err, fault.Conflict) {
		return // A repeated request has found its command done.
	} else if err != nil {
		m.config.Log.Error("a step could not be recorded", "id", record.ID, "error", err)
		return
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
		if err := m.storeStep(step, record.History); err != nil {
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
}

func (m *Manager) storeStep(step Step, most Retention) error {
	ctx, store, size := context.Background(), m.config.Store, m.config.Backend.KeptBytes
	m.awaitKept(step.Snapshot)
	var before string
	if previous, err := store.Step(ctx, step.SandboxID, step.Number-1); err == nil {
		before = previous.Snapshot
	}
	if step.Bytes = size(before, step.Snapshot) - size(before); size(step.Snapshot) == 0 {
		step.Snapshot = ""
	}
	if err := store.SettleStep(ctx, step); err != nil {
		return err
	}
	for {
		oldest, added, err := store.OldestStep(ctx, step.SandboxID)
		if err != nil || oldest.Number >= step.Number || size(oldest.Snapshot)+added <= int64(most.MiB)<<20 {
			return err
		}
		if err := store.DropSteps(ctx, step.SandboxID, oldest.Number); err != nil {
			return err
		}
	}
}

// awaitStored returns once a sandbox's steps and fork points would survive a power cut.
func (m *Manager) awaitStored(record Record) {
	for _, point := range record.Lineage {
		m.awaitKept(point.Snapshot)
	}
	m.mu.Lock()
	steps := m.unstored[record.ID]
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
		return record, fault.New(fault.Conflict, "sandbox %s keeps no history; create one with history on", record.ID)
	}
	if in := m.instanceOf(project, record.ID); in != nil {
		in.awaitTurn()
	}
	return record, nil
}

// Steps returns a page of a sandbox's history, oldest first.
func (m *Manager) Steps(ctx context.Context, project, id string, from, limit int) ([]Step, error) {
	record, err := m.withHistory(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return m.config.Store.Steps(ctx, record.ID, from, limit)
}

func (m *Manager) loadStep(ctx context.Context, project, id string, number int, filesOnly bool) (Record, Step, Snapshot, error) {
	record, err := m.withHistory(ctx, project, id)
	if err != nil {
		return record, Step{}, nil, err
	} else if record.Node != m.node() && record.Node != "" {
		return m.borrowFrom(ctx, record.Node, Errand{Project: project, ID: record.ID, Step: &number, FilesOnly: filesOnly})
	}
	step, err := m.config.Store.Step(ctx, record.ID, number)
	if err != nil {
		return record, step, nil, err
	}
	if step.Snapshot == "" {
		return record, step, nil, fault.New(fault.BadSnapshot, "step %d was not stored: there was no room, or the server stopped first", number)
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
		err := m.update(record)
		if err == nil {
			m.recordStep(*record, Step{Kind: RewindStep, Command: fmt.Sprint("to step ", number), Snapshot: step.Snapshot})
		}
		return err
	})
}
