package history

import (
	"cmp"
	"context"

	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// The methods here are for sandboxes that have a history.

// NoteEdit remembers that a file route has changed a path.
func (r *Recorder) NoteEdit(in *instance.Instance, path string) {
	r.trackerOf(in).addPath(path)
}

// BeforeProgram records a step if the files have changed since the last, since a program can destroy anything.
func (r *Recorder) BeforeProgram(in *instance.Instance) {
	r.recordChanges(in, func(savePoint) bool { return true })
}

// BeforeOverwrite is BeforeProgram for a call that removes or overwrites one file. If the last step has that file, it needs no other.
func (r *Recorder) BeforeOverwrite(in *instance.Instance, file guest.FileInfo) {
	changedAt := cmp.Or(file.ChangedAt, file.ModifiedAt) // An older agent gives only the time that a program can set.
	r.recordChanges(in, func(last savePoint) bool {
		return file.Type != guest.Regular || last.snapshot == "" || !changedAt.Before(last.at)
	})
}

// BeforePipedInput is BeforeProgram for input that may be a command. What goes through a
// pipe may be an encrypted shell or an endless upload, so only a pause before it tells.
func (r *Recorder) BeforePipedInput(in *instance.Instance, process string) {
	changes := r.trackerOf(in)
	afterPause := changes.noteInput(process)
	if changes.hasPaths() {
		r.BeforeProgram(in)
		return
	}
	if afterPause {
		r.recordChanges(in, func(savePoint) bool { return changes.allowInputStep() })
	}
}

// recordChanges records a step if the files have changed since the last, and areAtRisk says that this matters.
func (r *Recorder) recordChanges(in *instance.Instance, areAtRisk func(last savePoint) bool) {
	done, err := r.Tasks.Begin()
	if err != nil {
		return // The server is stopping, and the request will fail too.
	}
	defer done()
	unlock, isRunning := in.Lock()
	if !isRunning {
		return
	}
	defer unlock()
	last := r.lastSavePoint(in)
	if r.filesChanged(in, last) && areAtRisk(last) {
		r.RecordLocked(in, sandbox.Step{Kind: sandbox.ChangesStep})
	}
}

// lastSavePoint needs the sandbox's lock. It returns the zero value if no step is on record.
func (r *Recorder) lastSavePoint(in *instance.Instance) savePoint {
	changes := r.trackerOf(in)
	if changes.last != nil {
		return *changes.last
	}
	step, err := r.Records.LastStep(context.Background(), in.ID())
	if err != nil {
		return savePoint{}
	}
	changes.last = &savePoint{snapshot: step.Snapshot, diskStamp: step.DiskStamp, at: step.CreatedAt}
	return *changes.last
}

// filesChanged reports whether the files may differ from those of a step. If the machine cannot tell, any program that has run counts.
func (r *Recorder) filesChanged(in *instance.Instance, since savePoint) bool {
	if r.trackerOf(in).hasPaths() {
		return true
	}
	contents, err := in.Measure(r.Tasks.Context())
	canTell := err == nil && (contents.DiskWritten || contents.DiskStamp != 0)
	if !canTell {
		return r.wasActive(in, since)
	}
	return contents.DiskWritten || contents.DiskStamp != since.diskStamp
}

// wasActive reports whether anything may have happened in a sandbox since a step, be it only in memory.
func (r *Recorder) wasActive(in *instance.Instance, since savePoint) bool {
	agent, err := in.Agent()
	if err != nil {
		return true
	}
	ctx := r.Tasks.Context()
	active, err := agent.ActiveSince(ctx, since.at)
	if !errdefs.Is(err, errdefs.Conflict) {
		return active || err != nil
	}
	// The agent in an older snapshot knows only what runs now.
	running, err := agent.Select(ctx, guest.Selector{Running: true, WithCells: true})
	return len(running) > 0 || err != nil
}
