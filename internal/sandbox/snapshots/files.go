package snapshots

import (
	"context"
	"io"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// OpenSaved returns the files of a sandbox, a step or a named snapshot, all of which stay as they are. The caller closes the files.
func (s *Service) OpenSaved(ctx context.Context, project string, ref sandbox.Ref) (sandbox.SavedFiles, error) {
	saved, origin, err := s.load(ctx, project, ref)
	if err != nil {
		return sandbox.SavedFiles{}, err
	}
	return sandbox.SavedFiles{
		Origin:     origin,
		ImageName:  s.Snapshots.ImageOf(saved),
		WriteLayer: func(ctx context.Context, w io.Writer) error { return s.Snapshots.WriteLayer(ctx, saved, w) },
		Close:      func() { _ = saved.Close() }, // It was only read.
	}, nil
}

func (s *Service) load(ctx context.Context, project string, ref sandbox.Ref) (sandbox.Snapshot, sandbox.Origin, error) {
	if (ref.Sandbox == "") == (ref.Snapshot == "") || (ref.Step != nil && ref.Sandbox == "") {
		return nil, sandbox.Origin{}, errdefs.Field("from", "must name a sandbox, a sandbox and one of its steps, or a snapshot")
	}
	if ref.Step != nil {
		captured, err := s.LoadStep(ctx, project, ref.Sandbox, *ref.Step, sandbox.FilesOnly)
		return captured.Saved, captured.Record.Origin(), err
	}
	if ref.Sandbox != "" {
		captured, err := s.Capture(ctx, project, ref.Sandbox, sandbox.FilesOnly)
		return captured.Saved, captured.Record.Origin(), err
	}
	named, err := s.Get(ctx, project, ref.Snapshot)
	if err != nil {
		return nil, sandbox.Origin{}, err
	}
	saved, err := s.Checkpoints.Load(named.ID, sandbox.FilesOnly)
	return saved, named.Origin, err
}
