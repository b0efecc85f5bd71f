// Package artifact keeps files that were saved from sandboxes. It owns their records, their quota,
// their expiry, and the signed URLs by which anyone can download one.
package artifact

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/region"
)

// Config is what a Service is made from.
type Config struct {
	// Dir is where artifacts are received.
	Dir     string
	Region  region.Name
	Store   Store
	Content ContentStore
	Quotas  *quota.Tracker
	// LinkKey signs download URLs.
	LinkKey []byte
	Disk    *fairshare.Disk
}

// Service is all of a server's artifacts.
type Service struct {
	config Config

	mu sync.Mutex
	// receiving has, by project, the bytes of the saves in progress.
	receiving map[string]int64
	// finished has, by project, the bytes of all saves that have succeeded since the start. It never falls.
	finished map[string]int64
}

// Open also removes the files that a crash has left without a record.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, receiving: make(map[string]int64), finished: make(map[string]int64)}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := s.removeUnrecorded(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Service) removeUnrecorded(ctx context.Context) error {
	ids, err := s.config.Content.LocalIDs(ctx)
	if err != nil {
		return err
	}
	isRecorded := make(map[string]bool)
	for _, id := range ids {
		isRecorded[id] = true
	}
	entries, err := os.ReadDir(s.config.Dir)
	if err != nil {
		return err
	}
	var errs []error
	for _, entry := range entries {
		if !isRecorded[entry.Name()] && entry.Name() != hostfile.LostAndFound {
			errs = append(errs, s.removeFile(entry.Name()))
		}
	}
	return errors.Join(errs...)
}

func (s *Service) path(id string) string { return filepath.Join(s.config.Dir, id) }

// removeFile succeeds if this host has no file for the artifact.
func (s *Service) removeFile(id string) error {
	err := os.Remove(s.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// DiskHeldBy returns how much of this host's disk a project's artifacts take. It is a fairshare.Measure.
func (s *Service) DiskHeldBy(project string) (int64, error) {
	s.mu.Lock()
	receiving := s.receiving[project]
	s.mu.Unlock()
	committed, err := s.config.Content.LocalBytes(context.Background(), project)
	return receiving + committed, err
}

func notFound(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no artifact %.40q", id)
}

// find returns an artifact of any project, unless it has expired.
func (s *Service) find(ctx context.Context, id string) (Record, error) {
	record, err := s.config.Store.Artifact(ctx, id)
	if err != nil {
		return Record{}, err
	}
	if record.ID == "" || record.hasExpired() {
		return Record{}, notFound(id)
	}
	return record, nil
}

// Get returns one of a project's artifacts, or an errdefs.NotFound error.
func (s *Service) Get(ctx context.Context, project, id string) (Record, error) {
	record, err := s.find(ctx, id)
	if err != nil {
		return Record{}, err
	}
	if record.Project != project {
		return Record{}, notFound(id)
	}
	return record, nil
}

// List returns a page of artifacts.
func (s *Service) List(ctx context.Context, query Query) ([]Record, error) {
	return s.config.Store.Artifacts(ctx, query)
}

// Content opens an artifact's data.
func (s *Service) Content(ctx context.Context, record Record) (io.ReadSeekCloser, error) {
	return s.config.Content.Open(ctx, record.ID)
}

// Read opens the data of one of a project's artifacts.
func (s *Service) Read(ctx context.Context, project, id string) (io.ReadSeekCloser, error) {
	record, err := s.Get(ctx, project, id)
	if err != nil {
		return nil, err
	}
	return s.Content(ctx, record)
}

// Delete removes one of a project's artifacts. Its signed URLs stop working.
func (s *Service) Delete(ctx context.Context, project, id string) error {
	record, err := s.Get(ctx, project, id)
	if err != nil {
		return err
	}
	return s.remove(ctx, record)
}

func (s *Service) remove(ctx context.Context, record Record) error {
	found, err := s.config.Store.DeleteArtifact(context.WithoutCancel(ctx), record.ID)
	if err != nil || !found {
		return err
	}
	return s.removeFile(record.ID)
}

// DeleteExpired frees the space of the artifacts that can no longer be read.
func (s *Service) DeleteExpired(ctx context.Context) error {
	expired, err := s.config.Store.ExpiredArtifacts(ctx, time.Now())
	if err != nil {
		return err
	}
	for _, record := range expired {
		if ctx.Err() != nil {
			break // The next call deletes the rest.
		}
		if err := s.remove(ctx, record); err != nil {
			return err
		}
	}
	return nil
}
