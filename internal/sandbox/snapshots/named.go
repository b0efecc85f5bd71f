package snapshots

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Request asks for a named snapshot of a sandbox.
type Request struct {
	SandboxID string
	// Name may be empty.
	Name    string
	Content sandbox.Content
	// Replace takes the name from any snapshot that has it, and deletes that one. If the request fails, the old one stays.
	Replace bool
}

// Take stores a running or paused sandbox, which stays as it is.
func (s *Service) Take(ctx context.Context, project string, request Request) (sandbox.SnapshotRecord, error) {
	if err := sandbox.CheckName(request.Name); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	ctx, done, err := s.Tasks.BeginRequest(ctx)
	if err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	defer done()
	replaces, err := s.replacedBy(ctx, project, request)
	if err != nil {
		return sandbox.SnapshotRecord{}, err
	}

	captured, err := s.Capture(ctx, project, request.SandboxID, request.Content)
	if err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	defer captured.Saved.Close()
	source := captured.Record
	if source.GPUs > 0 && source.State == sandbox.Running && request.Content == sandbox.WithMemory {
		return sandbox.SnapshotRecord{}, sandbox.NoMemoryWithGPUs("snapshot with memory", "set files_only")
	}
	if err := s.Attachments.SyncVolumes(source); err != nil {
		return sandbox.SnapshotRecord{}, err
	}

	record := sandbox.SnapshotRecord{
		ID:        s.IDs.NewSnapshot(),
		Project:   project,
		Name:      request.Name,
		SandboxID: source.ID,
		Origin:    source.Origin(),
		Resources: captured.Saved.Resources(),
		HasMemory: captured.Saved.HasMemory() && request.Content == sandbox.WithMemory,
		Replaces:  replaces,
	}
	target := checkpoint.Target{Project: project, Name: record.ID, Replaces: replaces, Content: request.Content}
	if err := s.Checkpoints.Put(target, captured.Saved, func() error { return s.insert(&record) }); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	s.Checkpoints.Delete(replaces)
	return record, nil
}

// replacedBy returns the id of the snapshot that a request replaces, if any.
func (s *Service) replacedBy(ctx context.Context, project string, request Request) (string, error) {
	if !request.Replace {
		return "", nil
	}
	old, err := s.Get(ctx, project, request.Name)
	if errdefs.Is(err, errdefs.NotFound) {
		return "", nil
	}
	return old.ID, err
}

// insert completes and writes the record of a snapshot that is on the disk.
func (s *Service) insert(record *sandbox.SnapshotRecord) error {
	if err := s.Cluster.Share(sandbox.Record{Project: record.Project}, record.ID); err != nil {
		s.Checkpoints.Delete(record.ID)
		return err
	}
	record.CreatedAt = sandbox.Now()
	record.Bytes = s.Snapshots.Bytes(record.ID)
	return s.Records.InsertSnapshot(context.Background(), *record)
}

// Get finds a snapshot by its id or name.
func (s *Service) Get(ctx context.Context, project, idOrName string) (sandbox.SnapshotRecord, error) {
	return s.Records.Snapshot(ctx, project, idOrName)
}

// List returns a project's snapshots, newest first.
func (s *Service) List(ctx context.Context, query sandbox.Query) ([]sandbox.SnapshotRecord, error) {
	return s.Records.Snapshots(ctx, query)
}

// Changes checks a snapshot's manifest, and returns a way to visit the names that it has changed over its image. That works until ctx ends.
func (s *Service) Changes(ctx context.Context, project, idOrName string) (listing snapshot.Listing, err error) {
	record, err := s.Get(ctx, project, idOrName)
	if err != nil {
		return nil, err
	}
	err = s.Checkpoints.Inspect(ctx, record.Project, func(inspecting context.Context) error {
		each, opened, err := s.Snapshots.Changes(inspecting, record.ID)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = opened.Close() }) // It is only read.
		listing = each
		return each(func(snapshot.Entry) {})
	})
	return listing, err
}

// Delete harms no sandbox that was made from the snapshot.
func (s *Service) Delete(ctx context.Context, project, idOrName string) error {
	record, err := s.Get(ctx, project, idOrName)
	if err != nil {
		return err
	}
	if err := s.Records.DeleteSnapshot(context.WithoutCancel(ctx), record.ID); err != nil {
		return err
	}
	s.Checkpoints.Delete(record.ID)
	return nil
}
