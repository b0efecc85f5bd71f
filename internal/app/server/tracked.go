package server

import (
	"context"
	"slices"

	"ramet/internal/database"
	"ramet/internal/sandbox"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/volume"
)

// trackedStore has the data directory note each record that names something of its own.
// A copy of the database from before such a record is then known to be older.
type trackedStore struct {
	db      *database.DB
	tracker *datadir.Tracker
}

type trackedVolumes struct {
	*database.VolumeStore
	trackedStore
}

type trackedArtifacts struct {
	*database.ArtifactStore
	trackedStore
}

type trackedSandboxes struct {
	*database.SandboxStore
	trackedStore
}

func (s trackedStore) volumes() volume.Store { return trackedVolumes{s.db.Volumes, s} }

func (s trackedStore) artifacts() artifact.Store { return trackedArtifacts{s.db.Artifacts, s} }

func (s trackedStore) sandboxes() sandbox.Store { return trackedSandboxes{s.db.Sandboxes, s} }

// advanceAfter takes the outcome of a write. After a success it has the data directory note the write before the caller goes on.
func (s trackedStore) advanceAfter(err error) error {
	if err == nil {
		s.tracker.Advance()
	}
	return err
}

func (s trackedVolumes) PutVolume(ctx context.Context, record volume.Record) error {
	return s.advanceAfter(s.VolumeStore.PutVolume(ctx, record))
}

// Volumes is tracked although it only reads, because it is how a node learns that another node has given it volumes.
func (s trackedVolumes) Volumes(ctx context.Context) ([]volume.Record, error) {
	records, err := s.VolumeStore.Volumes(ctx)
	return records, s.advanceAfter(err)
}

func (s trackedArtifacts) InsertArtifact(ctx context.Context, record artifact.Record) error {
	return s.advanceAfter(s.ArtifactStore.InsertArtifact(ctx, record))
}

func (s trackedSandboxes) InsertSnapshot(ctx context.Context, record sandbox.SnapshotRecord) error {
	return s.advanceAfter(s.SandboxStore.InsertSnapshot(ctx, record))
}

// CommitSandboxes waits for the tracker only after a pause, so that a resume or a delete waits for nothing but its own record.
func (s trackedSandboxes) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	hasPause := slices.ContainsFunc(records, func(r *sandbox.Record) bool { return r.State == sandbox.Paused })
	if !hasPause {
		defer s.tracker.AdvanceSoon(datadir.Synced)
		return s.SandboxStore.CommitSandboxes(ctx, records...)
	}
	return s.advanceAfter(s.SandboxStore.CommitSandboxes(ctx, records...))
}

func (s trackedSandboxes) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.SandboxStore.InsertSandboxes(ctx, records...)
}

func (s trackedSandboxes) UpdateSandbox(ctx context.Context, record *sandbox.Record) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.SandboxStore.UpdateSandbox(ctx, record)
}

func (s trackedSandboxes) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.SandboxStore.AppendStep(ctx, step, most)
}
