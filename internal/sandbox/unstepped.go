package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// A command leaves a step when it ends. What else changes a sandbox gets its step only when
// something is about to happen that could destroy it, so that a thousand writes make one.

// mostNamedPaths is how many a step of changes lists.
const mostNamedPaths = 10

// unstepped is what the server knows of a running sandbox's changes since its last step.
type unstepped struct {
	// last is nil until it is needed. It belongs to whoever has the instance's turn.
	last *Step

	mu sync.Mutex
	// paths are the first that the file routes have changed.
	paths []string
	more  bool
	// inputAt is when each process was last given input, and inputStepAt when that last led to a step.
	inputAt     map[string]time.Time
	inputStepAt time.Time
}

func (u *unstepped) add(path string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case slices.Contains(u.paths, path):
	case len(u.paths) < mostNamedPaths:
		u.paths = append(u.paths, path)
	default:
		u.more = true
	}
}

func (u *unstepped) hasPaths() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.paths) > 0
}

// take comes before a save, so that a write which ends during that counts for the next. It returns the changes in words.
func (u *unstepped) take() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	words := "to " + strings.Join(u.paths, ", ")
	if u.more {
		words += " and more"
	}
	if len(u.paths) == 0 {
		words = "since the step before"
	}
	u.paths = nil
	u.more = false
	return words
}

// lastStep needs the instance's turn. It returns the zero step if none is on record.
func (m *Manager) lastStep(in *instance) Step {
	if in.unstepped.last == nil {
		last, err := m.config.Store.LastStep(context.Background(), in.record.ID)
		if err != nil {
			return Step{}
		}
		last.savedAt = last.CreatedAt
		in.unstepped.last = &last
	}
	return *in.unstepped.last
}

// filesChanged reports whether the files may differ from those of a step. If the machine cannot tell, any program that has run counts.
func (m *Manager) filesChanged(in *instance, since Step) bool {
	if in.unstepped.hasPaths() {
		return true
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.config.SilenceLimit)
	defer cancel()
	contents, err := in.machine.Measure(ctx)
	if err == nil && (contents.DiskWritten || contents.DiskStamp != 0) {
		return contents.DiskWritten || contents.DiskStamp != since.DiskStamp
	}
	return m.wasActive(in, since)
}

// wasActive reports whether anything may have happened in a sandbox since a step, be it only in memory.
func (m *Manager) wasActive(in *instance, since Step) bool {
	<-in.connected
	if in.agent == nil {
		return true
	}
	active, err := in.agent.ActiveSince(m.ctx, since.savedAt)
	if errdefs.Is(err, errdefs.Conflict) { // An older agent knows only what runs now.
		var running []guest.Process
		running, err = in.agent.Select(m.ctx, guest.Selector{Running: true, WithCells: true})
		active = len(running) > 0
	}
	return active || err != nil
}

// keepChanges leaves a step if the files have changed since the last, and atRisk says that this matters.
func (g *Guest) keepChanges(atRisk func(last Step) bool) {
	if !g.history {
		return
	}
	m, in := g.manager, g.instance
	done, err := m.begin()
	if err != nil {
		return // The server is stopping, and the request will fail too.
	}
	defer done()
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.record.State != Running {
		return
	}
	last := m.lastStep(in)
	if m.filesChanged(in, last) && atRisk(last) {
		m.stepLocked(in, Step{Kind: ChangesStep})
	}
}

// always is for a program, which can destroy anything.
func always(Step) bool { return true }

// withStateKept calls replace once all that a running sandbox holds is in a step on the disk. If
// that took a new step, the sandbox stays stopped from then on, unless replace fails.
func (m *Manager) withStateKept(in *instance, replace func() error) error {
	if in.record.History.Steps == 0 {
		return replace()
	}
	last, err := m.lastSettledStep(in.record.ID)
	if err != nil {
		return err
	}
	last.savedAt = m.lastStep(in).savedAt
	changed := last.Snapshot == "" || m.wasActive(in, last) || m.filesChanged(in, last)
	speak, err := in.hush()
	if err != nil { // Its state is lost already, and this is the way back.
		m.recordStep(in.record, Step{Kind: ChangesStep, dropsNone: true}.failedWith(err))
		return replace()
	}
	defer speak()
	if !changed && !in.unstepped.hasPaths() {
		return replace()
	}
	err = m.stopAtStep(in)
	if err == nil {
		err = replace()
	}
	if err != nil {
		m.machines.release(&vessel{Machine: in.machine, held: true})
	}
	return err
}

// stopAtStep must follow hush. It leaves the machine stopped.
func (m *Manager) stopAtStep(in *instance) error {
	step := Step{Kind: ChangesStep, Command: in.unstepped.take(), dropsNone: true}
	in.unstepped.last = nil
	saved, err := m.save(in, SaveOptions{Stay: true})
	if err != nil {
		m.config.Log.Warn("a step could not be saved", "id", in.record.ID, "error", err)
		step = step.failedWith(err)
		m.recordStep(in.record, step) // So the next try knows that there is something to keep.
		return notKeptError(step)
	}
	return m.storeStep(in.record, step, saved)
}

// keepPauseAsStep returns once all that a paused sandbox holds is in a step on the disk.
func (m *Manager) keepPauseAsStep(paused Record) error {
	if paused.History.Steps == 0 {
		return nil
	}
	last, err := m.lastSettledStep(paused.ID)
	if err != nil {
		return err
	}
	if last.Kind == ChangesStep && last.Snapshot != "" && last.CreatedAt.After(paused.PausedAt) { // An earlier try has left it.
		return nil
	}
	step := Step{Kind: ChangesStep, Command: "up to the pause", dropsNone: true}
	saved, err := m.config.Snapshots.Load(paused.Snapshot, false)
	if errdefs.Is(err, errdefs.BadSnapshot) {
		saved, err = m.config.Snapshots.Load(paused.Snapshot, true)
	}
	if errdefs.Is(err, errdefs.BadSnapshot) { // Its state is lost already, and this is the way back.
		m.recordStep(paused, step.failedWith(err))
		return nil
	}
	if err != nil {
		return err
	}
	return m.storeStep(paused, step, saved)
}

// storeStep takes over a snapshot, and returns once that is a step on the disk.
func (m *Manager) storeStep(record Record, step Step, saved Snapshot) error {
	step = m.stepOf(record, step, saved)
	if !m.recordStep(record, step) {
		return errdefs.New(errdefs.Unavailable, "nothing was replaced, since the sandbox's present state could not be recorded as a step; try again")
	}
	stored, err := m.lastSettledStep(record.ID)
	if err == nil && stored.Snapshot == "" {
		return notKeptError(stored)
	}
	return err
}

// lastSettledStep returns the zero step if there is none.
func (m *Manager) lastSettledStep(id string) (Step, error) {
	m.awaitSteps(id)
	return m.config.Store.LastStep(context.Background(), id)
}

func notKeptError(step Step) error {
	code, advice := errdefs.Unavailable, "Try again"
	if step.Failure == StepFoundNoSpace {
		code, advice = errdefs.NoSpace, "Delete large files in it, or snapshots"
	}
	cause := fmt.Sprintf("nothing was replaced, since the sandbox's present state could not be kept as a step and would be lost: %s", step.WhyNotStored())
	return errdefs.New(code, "%s. %s; or go on in another sandbox, such as a fork of the step that you want", cause, advice)
}
