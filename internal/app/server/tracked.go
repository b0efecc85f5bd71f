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
	*database.Store
	tracker *datadir.Tracker
}

func (s trackedStore) promised(err error) error {
	if err == nil {
		s.tracker.Advance()
	}
	return err
}

func (s trackedStore) PutVolume(ctx context.Context, record volume.Record) error {
	return s.promised(s.Store.PutVolume(ctx, record))
}

// Volumes is how a node learns that another has given it some.
func (s trackedStore) Volumes(ctx context.Context) ([]volume.Record, error) {
	records, err := s.Store.Volumes(ctx)
	return records, s.promised(err)
}

func (s trackedStore) InsertArtifact(ctx context.Context, record artifact.Record) error {
	return s.promised(s.Store.InsertArtifact(ctx, record))
}

func (s trackedStore) InsertSnapshot(ctx context.Context, record sandbox.SnapshotRecord) error {
	return s.promised(s.Store.InsertSnapshot(ctx, record))
}

// CommitSandboxes keeps a resume or a delete from waiting for more than its own record.
func (s trackedStore) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	if !slices.ContainsFunc(records, func(r *sandbox.Record) bool { return r.State == sandbox.Paused }) {
		defer s.tracker.AdvanceSoon(datadir.Synced)
		return s.Store.CommitSandboxes(ctx, records...)
	}
	return s.promised(s.Store.CommitSandboxes(ctx, records...))
}

func (s trackedStore) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.Store.InsertSandboxes(ctx, records...)
}

func (s trackedStore) UpdateSandbox(ctx context.Context, record *sandbox.Record) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.Store.UpdateSandbox(ctx, record)
}

func (s trackedStore) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	defer s.tracker.AdvanceSoon(datadir.Quick)
	return s.Store.AppendStep(ctx, step, most)
}
