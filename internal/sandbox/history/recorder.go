// Package history records a sandbox's steps, and keeps them within the sandbox's limits.
//
// A command leaves a step when it ends. What else changes a sandbox gets its step only when
// something is about to happen that could destroy it, so that a thousand writes make one step.
// A step is usable at once, and reaches the disk in the background.
package history

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// maxUnstored is how many steps a sandbox may run ahead of the disk.
const maxUnstored = 8

// Config is what a Recorder is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Checkpoints *checkpoint.Store
	Machines    *pool.Machines
	Snapshots   sandbox.SnapshotStore
	Records     sandbox.StepRecords
	IDs         sandbox.IDs
	Tasks       *tasks.Group
	Log         *slog.Logger
}

// Recorder owns the steps that are on their way to the disk, and what is known of the changes since.
type Recorder struct {
	Config

	mu sync.Mutex
	// unstored has, by sandbox, a channel for each step that is on its way to the disk.
	unstored map[string][]chan struct{}
	// ledgers has those of running sandboxes, between their steps.
	ledgers  map[string]*ledger
	trackers map[*instance.Instance]*tracker
}

// New returns a recorder that follows each new instance with a history.
func New(config Config) *Recorder {
	r := &Recorder{
		Config:   config,
		unstored: make(map[string][]chan struct{}),
		ledgers:  make(map[string]*ledger),
		trackers: make(map[*instance.Instance]*tracker),
	}
	config.Sandboxes.OnAdd(r.Follow)
	return r
}

// Entry is a step to be recorded.
type Entry struct {
	sandbox.Step
	// Pending is set if the step's snapshot is still on its way to the disk.
	Pending *checkpoint.Pending
	// dropsNone leaves the history's limits to the next step, so that this one cannot push out the step that a rewind is going to.
	dropsNone bool
}

// RecordSoon takes the sandbox's lock, and saves a step in the background. The sandbox's next request waits for that.
func (r *Recorder) RecordSoon(in *instance.Instance, step sandbox.Step) {
	if !in.HasHistory() {
		return
	}
	done, err := r.Tasks.Begin()
	if err != nil {
		return
	}
	unlock, isRunning := in.Lock()
	if !isRunning {
		done()
		return
	}
	go func() {
		defer done()
		defer unlock()
		r.RecordLocked(in, step)
	}()
}

// RecordLocked saves a running sandbox as a step. It needs the sandbox's lock.
func (r *Recorder) RecordLocked(in *instance.Instance, step sandbox.Step) {
	record := in.Record()
	if !record.HasHistory() {
		return
	}
	changes := r.trackerOf(in)
	description := changes.take()
	if step.Kind == sandbox.ChangesStep {
		step.Command = description
	}

	entry := Entry{Step: step}
	savedAt := time.Now()
	saved, err := in.Save()
	if err != nil {
		r.Log.Warn("a step could not be saved", "id", record.ID, "error", err)
		entry.Step = step.FailedWith(err)
	} else {
		entry = r.withSnapshot(record, entry, saved)
	}
	changes.last = nil
	if r.Append(record, entry) {
		changes.last = &savePoint{snapshot: entry.Snapshot, diskStamp: entry.DiskStamp, at: savedAt}
	}
}

// withSnapshot takes over a snapshot, and starts it on its way to the disk.
func (r *Recorder) withSnapshot(record sandbox.Record, entry Entry, saved sandbox.Snapshot) Entry {
	entry.Snapshot = r.IDs.NewStep()
	entry.DiskStamp = saved.DiskStamp()
	entry.Pending = r.Checkpoints.PutLater(record.Project, entry.Snapshot, saved, func() {})
	return entry
}

// Append records a step whose snapshot is stored or pending, and reports whether it has. It needs the sandbox's lock.
func (r *Recorder) Append(record sandbox.Record, entry Entry) bool {
	if !record.HasHistory() {
		return false
	}
	most := record.History.Steps
	if entry.dropsNone {
		most++
	}
	entry.SandboxID = record.ID
	entry.CreatedAt = sandbox.Now()
	entry.Command = fmt.Sprintf("%.1000s", entry.Command)
	entry.Egress = record.Network.Egress()
	err := r.Records.AppendStep(context.Background(), &entry.Step, most)
	if errdefs.Is(err, errdefs.Conflict) { // A repeated request has found its command done.
		return false
	}
	if err != nil {
		r.Log.Error("a step could not be recorded", "id", record.ID, "error", err)
		return false
	}
	r.settleInOrder(record, entry)
	return true
}

// settleInOrder has each step wait for the one before, so that it finds that one's layers on the disk.
func (r *Recorder) settleInOrder(record sandbox.Record, entry Entry) {
	done := make(chan struct{})
	earlier := r.pushUnstored(record.ID, done)
	r.Tasks.Go(func() {
		if len(earlier) > 0 {
			<-earlier[len(earlier)-1]
		}
		r.settle(record, entry)
		r.popUnstored(record.ID)
		close(done)
		r.Checkpoints.RequestCollection()
	})
	if len(earlier) >= maxUnstored {
		<-earlier[0]
	}
}

func (r *Recorder) pushUnstored(id string, done chan struct{}) (earlier []chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier = r.unstored[id]
	r.unstored[id] = append(earlier, done)
	return earlier
}

func (r *Recorder) popUnstored(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unstored[id] = r.unstored[id][1:]
	if len(r.unstored[id]) == 0 {
		delete(r.unstored, id)
	}
}

// AwaitStored returns once each of a sandbox's steps and fork points would survive a power cut, or never will.
func (r *Recorder) AwaitStored(record sandbox.Record) {
	for _, point := range record.Lineage {
		r.Checkpoints.Await(point.Snapshot)
	}
	r.awaitSteps(record.ID)
}

func (r *Recorder) awaitSteps(id string) {
	r.mu.Lock()
	steps := r.unstored[id]
	r.mu.Unlock()
	for _, done := range steps {
		<-done
	}
}
