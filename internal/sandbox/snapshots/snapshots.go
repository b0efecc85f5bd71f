// Package snapshots captures the states of sandboxes for other packages, and keeps those that callers name.
// It also exports and imports named snapshots, and makes the copies that a backup needs.
package snapshots

import (
	"context"
	"io"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/tasks"
)

// Cluster is what a capture needs of the other nodes, if there are any.
type Cluster interface {
	sandbox.Ownership
	// CaptureOn is Service.Capture for a sandbox that another node owns.
	CaptureOn(ctx context.Context, node, project, id string, content sandbox.Content) (Captured, error)
	// LoadStepOn is Service.LoadStep for a sandbox that another node owns.
	LoadStepOn(ctx context.Context, node, project, id string, number int, content sandbox.Content) (Captured, error)
}

// Config is what a Service is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Lifecycle   *lifecycle.Manager
	Attachments *instance.Attachments
	Checkpoints *checkpoint.Store
	History     *history.Recorder
	Cluster     Cluster
	Snapshots   sandbox.SnapshotStore
	Records     sandbox.SnapshotRecords
	IDs         sandbox.IDs
	Limits      sandbox.Limits
	Tasks       *tasks.Group
}

// Service has no state of its own.
type Service struct {
	Config
}

// New returns a service.
func New(config Config) *Service {
	return &Service{Config: config}
}

// Captured is a sandbox's state at one moment. Its receiver must close Saved.
type Captured struct {
	// Record is the present one, also if the state is a step's.
	Record sandbox.Record
	Saved  sandbox.Snapshot
	// Step is set if the state is a step's.
	Step sandbox.Step
}

// Capture returns a sandbox's present state, whether the sandbox is running or paused. The state may have more than content asks for.
func (s *Service) Capture(ctx context.Context, project, id string, content sandbox.Content) (Captured, error) {
	return s.captureWith(ctx, project, id, content, (*instance.Instance).Save)
}

func (s *Service) captureWith(ctx context.Context, project, id string, content sandbox.Content, save func(*instance.Instance) (sandbox.Snapshot, error)) (Captured, error) {
	var saved sandbox.Snapshot
	record, err := s.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (_ sandbox.Record, err error) {
			saved, err = save(in)
			return in.Record(), err
		},
		Paused: func(_ context.Context, paused sandbox.Record) (_ sandbox.Record, err error) {
			if paused.HasLostState() {
				return paused, paused.NotRunningError()
			}
			saved, err = s.Checkpoints.Load(paused.Snapshot, content)
			return paused, err
		},
	})
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere {
		return s.Cluster.CaptureOn(ctx, owner, project, id, content)
	}
	if err != nil {
		return Captured{}, err
	}
	return Captured{Record: record, Saved: saved}, nil
}

// LoadStep returns the state of one of a sandbox's steps.
func (s *Service) LoadStep(ctx context.Context, project, id string, number int, content sandbox.Content) (Captured, error) {
	record, err := s.History.Sandbox(ctx, project, id)
	if err != nil {
		return Captured{}, err
	}
	if record.IsOwnedByOtherThan(s.Cluster.Node()) {
		return s.Cluster.LoadStepOn(ctx, record.Node, project, record.ID, number, content)
	}
	step, err := s.History.StoredStep(ctx, record, number)
	if err != nil {
		return Captured{}, err
	}
	saved, err := s.Checkpoints.Load(step.Snapshot, content)
	if err != nil {
		return Captured{}, err
	}
	return Captured{Record: record, Saved: saved, Step: step}, nil
}

// WriteLayer writes all that a sandbox has changed, as a layer for its image.
func (s *Service) WriteLayer(ctx context.Context, project, id string, w io.Writer) error {
	captured, err := s.captureWith(ctx, project, id, sandbox.FilesOnly, (*instance.Instance).SaveToRead)
	if err != nil {
		return err
	}
	defer captured.Saved.Close()
	return s.Snapshots.WriteLayer(ctx, captured.Saved, w)
}
