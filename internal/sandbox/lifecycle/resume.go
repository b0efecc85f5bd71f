package lifecycle

import (
	"context"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/instance"
)

// ResumeRequest says how to resume.
type ResumeRequest struct {
	// TTL is by default the one that was last set.
	TTL time.Duration
	// FilesOnly boots afresh on the sandbox's files.
	FilesOnly bool
	// AfterReport is for a protocol whose clients resume with the call that also attaches to a running sandbox.
	// Such a call accepts a loss of state only after MarkLossReported.
	AfterReport bool
	// Resize has the sizes that are to change.
	Resize sandbox.Resources
}

// resumption is a resume, whether or not a caller has asked for it.
type resumption struct {
	ResumeRequest
	event    sandbox.Event
	cause    sandbox.Reason
	whenFull admission.WhenFull
}

// Resume returns once a paused sandbox takes commands. It leaves a running one as it is.
func (m *Manager) Resume(ctx context.Context, project, id string, request ResumeRequest) (sandbox.Record, error) {
	if err := sandbox.CheckTTL(request.TTL); err != nil {
		return sandbox.Record{}, err
	}
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return m.ResumeLocked(ctx, paused, request)
		},
	})
}

// ResumeLocked is Resume within an instance.Change.
func (m *Manager) ResumeLocked(ctx context.Context, paused sandbox.Record, request ResumeRequest) (sandbox.Record, error) {
	event := sandbox.EventResume
	if request.AfterReport && !paused.LossReported {
		event = sandbox.EventAutoResume
	}
	return m.resume(ctx, paused, resumption{ResumeRequest: request, event: event, cause: sandbox.Requested})
}

// ResumeForUse is Resume for a sandbox that a request needs running. It accepts no loss of state.
func (m *Manager) ResumeForUse(ctx context.Context, project, id string) (sandbox.Record, error) {
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return m.resume(ctx, paused, resumption{event: sandbox.EventAutoResume, cause: sandbox.Used})
		},
	})
}

// ResumeIfMigrating resumes a sandbox that is paused only for a migration. It leaves any other as it is.
func (m *Manager) ResumeIfMigrating(ctx context.Context, project, id string, whenFull admission.WhenFull) (sandbox.Record, error) {
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			if !paused.IsMigrating() {
				return paused, nil
			}
			return m.resume(ctx, paused, resumption{event: sandbox.EventAutoResume, cause: sandbox.Moved, whenFull: whenFull})
		},
	})
}

// MarkLossReported lets a resume with AfterReport go ahead.
func (m *Manager) MarkLossReported(ctx context.Context, project, id string) error {
	_, err := m.Sandboxes.Change(ctx, project, id, instance.Change{
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			if !paused.HasLostState() || paused.LossReported {
				return paused, nil
			}
			paused.LossReported = true
			return paused, m.Sandboxes.Update(&paused)
		},
	})
	return err
}

func (m *Manager) resume(ctx context.Context, paused sandbox.Record, r resumption) (sandbox.Record, error) {
	if err := paused.Check(r.event); err != nil {
		return sandbox.Record{}, err
	}
	// The stored snapshot stays in place, to fall back on if the machine is lost.
	saved, err := m.Checkpoints.Load(paused.Snapshot, sandbox.Content(r.FilesOnly))
	if err != nil {
		return sandbox.Record{}, err
	}
	defer saved.Close()

	if r.TTL != 0 {
		paused.SetTTL(r.TTL)
	} else if paused.IsMigrating() {
		r.cause = sandbox.Moved
		paused.Notice = ""
	}
	paused.Resources = r.Resize.Over(resourcesToResume(paused.Resources, saved))
	return m.restartPaused(ctx, paused, r.whenFull, restart{
		from:  saved,
		event: r.event,
		cause: r.cause,
		// After a loss, its programs would otherwise draw the random numbers again that they drew since the save.
		sameBoot: !paused.HasLostState(),
		write: func(record *sandbox.Record) error {
			if r.TTL != 0 { // A migration alone would keep the deadline.
				record.StartTTL(sandbox.Now())
			}
			return m.WriteRunning(record)
		},
	})
}

// resourcesToResume gives a sandbox that has shrunk, and then gone back to an earlier save, the size of that save.
func resourcesToResume(recorded sandbox.Resources, saved sandbox.Snapshot) sandbox.Resources {
	was := saved.Resources()
	recorded.MemoryMiB = max(recorded.MemoryMiB, was.MemoryMiB)
	recorded.DiskMiB = max(recorded.DiskMiB, was.DiskMiB)
	if recorded.Isolation == sandbox.MicroVM && saved.HasMemory() {
		recorded.CPUs = was.CPUs
		recorded.MemoryMiB = was.MemoryMiB
	}
	return recorded
}
