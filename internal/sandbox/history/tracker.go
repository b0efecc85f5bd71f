package history

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

const (
	// maxNamedPaths is how many paths a step of changes lists.
	maxNamedPaths = 10
	// inputPause is longer than the pauses in an upload, and shorter than it takes to think of a command.
	inputPause = time.Second
	// inputStepGap keeps a chatty session beside a growing log from pushing every other step out at once.
	inputStepGap      = 10 * time.Second
	maxInputProcesses = 64
)

// tracker is what the server knows of a running sandbox's changes since its last step.
type tracker struct {
	// last is nil until it is needed. It belongs to whoever has the sandbox's lock.
	last *savePoint

	mu sync.Mutex
	// paths are the first that the file routes have changed.
	paths     []string
	morePaths bool
	// inputAt is when each process was last given input, and inputStepAt when that last led to a step.
	inputAt     map[string]time.Time
	inputStepAt time.Time
}

// savePoint is what a later state is compared with.
type savePoint struct {
	// snapshot is empty if the step was not stored.
	snapshot  string
	diskStamp uint64
	// at is a moment just before the save.
	at time.Time
}

// Follow begins to track an instance, if it has a history and is not tracked yet. A promotion can give it one.
func (r *Recorder) Follow(in *instance.Instance) {
	if !in.HasHistory() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trackers[in] != nil {
		return
	}
	r.trackers[in] = new(tracker)
	r.Tasks.Go(func() { r.followEnds(in) })
	context.AfterFunc(in.Lifetime(), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.trackers, in)
	})
}

// trackerOf returns an empty tracker for an instance that has ended.
func (r *Recorder) trackerOf(in *instance.Instance) *tracker {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.trackers[in]; t != nil {
		return t
	}
	return new(tracker)
}

// followEnds records the steps of what ends in the background, or after its caller has gone.
func (r *Recorder) followEnds(in *instance.Instance) {
	agent, err := in.Agent()
	if err != nil {
		return
	}
	_ = agent.Ends(r.Tasks.Context(), func(end guest.End) { // It ends with the channel.
		step := sandbox.Step{Kind: sandbox.CommandStep, Command: end.Command}
		if end.Cell {
			step = sandbox.Step{Kind: sandbox.CellStep, Command: end.Code}
		}
		r.RecordSoon(in, step.EndedAs(end.Process))
	})
}

func (t *tracker) addPath(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case slices.Contains(t.paths, path):
	case len(t.paths) < maxNamedPaths:
		t.paths = append(t.paths, path)
	default:
		t.morePaths = true
	}
}

func (t *tracker) hasPaths() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.paths) > 0
}

// take returns the changes in words, and forgets them. It comes before a save, so that a write which ends during the save counts for the next.
func (t *tracker) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.paths) == 0 {
		return "since the step before"
	}
	words := "to " + strings.Join(t.paths, ", ")
	if t.morePaths {
		words += " and more"
	}
	t.paths = nil
	t.morePaths = false
	return words
}

// noteInput reports whether a process's input follows a pause. Its first input belongs to its start.
func (t *tracker) noteInput(process string) (afterPause bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, known := t.inputAt[process]
	if t.inputAt == nil || (!known && len(t.inputAt) >= maxInputProcesses) {
		t.inputAt = make(map[string]time.Time)
	}
	t.inputAt[process] = time.Now()
	return known && time.Since(before) >= inputPause
}

func (t *tracker) allowInputStep() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.inputStepAt) < inputStepGap {
		return false
	}
	t.inputStepAt = time.Now()
	return true
}
