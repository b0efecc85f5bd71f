package settings

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
)

// ConnectRequest asks for a running sandbox with some new settings. It leaves what is nil or zero as it is.
type ConnectRequest struct {
	// Its TTL can only lengthen the life of a sandbox that runs already.
	lifecycle.ResumeRequest
	// Settings go only with a resume. For a sandbox that runs already, they give an errdefs.NotFound error.
	Settings *ResumeSettings
}

// ResumeSettings replace those that a sandbox was paused with.
type ResumeSettings struct {
	Idle       sandbox.Idle
	Persistent bool
	// NetworkDisabled stays as it is if nil.
	NetworkDisabled *bool
}

// Connect resumes a sandbox if need be, and changes it. It does all of that, or if it fails nothing.
func (s *Service) Connect(ctx context.Context, project, id string, request ConnectRequest) (record sandbox.Record, resumed bool, err error) {
	if err := sandbox.CheckTTL(request.TTL); err != nil {
		return sandbox.Record{}, false, err
	}
	record, err = s.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			return s.connectRunning(in, request)
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			record, err := s.connectPaused(ctx, paused, request)
			resumed = err == nil
			return record, err
		},
	})
	return record, resumed, err
}

func (s *Service) connectPaused(ctx context.Context, paused sandbox.Record, request ConnectRequest) (sandbox.Record, error) {
	if err := s.Limits.CheckResize(paused.Resources, request.Resize.Over(paused.Resources)); err != nil {
		return sandbox.Record{}, err
	}
	if wanted := request.Settings; wanted != nil {
		if err := wanted.Idle.Check(); err != nil {
			return sandbox.Record{}, err
		}
		paused.Idle = wanted.Idle
		paused.Persistent = wanted.Persistent
		if wanted.NetworkDisabled != nil {
			paused.Network.Disabled = *wanted.NetworkDisabled
		}
	}
	return s.Lifecycle.ResumeLocked(ctx, paused, request.ResumeRequest)
}

func (s *Service) connectRunning(in *instance.Instance, request ConnectRequest) (sandbox.Record, error) {
	before := in.Record()
	if request.Settings != nil {
		return sandbox.Record{}, sandbox.NotPaused(before.ID)
	}
	record := before
	record.Resources = request.Resize.Over(before.Resources)
	if err := s.Limits.CheckResize(before.Resources, record.Resources); err != nil {
		return sandbox.Record{}, err
	}
	Update{TTL: request.TTL, OnlyLonger: true}.apply(&record)
	if record.Resources != before.Resources {
		return record, s.resizeRunning(in, record)
	}
	if err := s.Sandboxes.Update(&record); err != nil {
		return sandbox.Record{}, err
	}
	in.SetRecord(record)
	return record, nil
}
