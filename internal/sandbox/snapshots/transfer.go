package snapshots

import (
	"context"
	"encoding/json"
	"io"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sys/errdefs"
)

// Export checks a snapshot, and returns the function that writes it, which must be called.
func (s *Service) Export(ctx context.Context, project, idOrName string, options sandbox.ExportOptions) (write func(io.Writer) error, err error) {
	record, err := s.Get(ctx, project, idOrName)
	if err != nil {
		return nil, err
	}
	if !options.WithVariables && !options.WithMemory {
		record.Env = nil
	}
	details, _ := json.Marshal(record.Origin) // Plain data always encodes.
	// The check reads all the metadata, and for a microVM starts a helper.
	err = s.Checkpoints.Inspect(ctx, project, func(ctx context.Context) (err error) {
		write, err = s.Snapshots.Export(ctx, record.ID, details, options)
		return err
	})
	return write, err
}

// Import stores an export. A sentry trusts saved memory, so accepted may be sandbox.WithMemory only for a trusted caller.
func (s *Service) Import(project, name string, data io.Reader, accepted sandbox.Content) (sandbox.SnapshotRecord, error) {
	if err := sandbox.CheckName(name); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	record := sandbox.SnapshotRecord{ID: s.IDs.NewSnapshot(), Project: project, Name: name}
	check := func(imported sandbox.Imported) error {
		if err := s.fillFromImport(&record, imported); err != nil {
			return errdefs.New(errdefs.Invalid, "the snapshot cannot run on this server: %v", err)
		}
		return nil
	}
	target := checkpoint.Target{Project: project, Name: record.ID, Content: accepted}
	if err := s.Checkpoints.Import(target, data, check, func() error { return s.insert(&record) }); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	return record, nil
}

// fillFromImport holds what an export says of itself to the limits of a create.
func (s *Service) fillFromImport(record *sandbox.SnapshotRecord, imported sandbox.Imported) error {
	record.Resources = imported.Resources
	record.HasMemory = imported.HasMemory
	if err := json.Unmarshal(imported.Details, &record.Origin); err != nil {
		return err
	}
	request := sandbox.CreateRequest{
		Source:    sandbox.Source{Template: record.Template, Image: record.Image},
		Resources: record.Resources,
		Env:       record.Env,
	}
	if err := request.Normalize(s.Limits); err != nil {
		return err
	}
	if err := sandbox.CheckDefaults(record.Defaults); err != nil {
		return err
	}
	if err := record.Egress.Network().Validate(); err != nil {
		return err
	}
	if request.Resources != record.Resources {
		return errdefs.New(errdefs.Invalid, "it does not give its size")
	}
	record.Template = request.Template
	return nil
}
