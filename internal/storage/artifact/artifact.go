// Package artifact keeps files that were saved from sandboxes, and makes links to them that expire.
package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"ramet/internal/fleet/region"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Record describes an artifact, which never changes.
type Record struct {
	ID, Project, Name string
	// SandboxID and Path say where it came from.
	SandboxID, Path string
	Bytes           int64
	SHA256          string
	// ExpiresAt is zero if it stays until it is deleted.
	CreatedAt, ExpiresAt time.Time
	// Number is its place in a list. A store only reports it.
	Number int64
}

// Query selects a project's artifacts, newest first, or without a project all that are stored.
type Query struct {
	Project, SandboxID string
	// After is the Number of the last one of the page before.
	After int64
	Limit int
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	InsertArtifact(ctx context.Context, record Record) error
	DeleteArtifact(ctx context.Context, id string) (found bool, err error)
	// Artifact returns a zero record if there is none.
	Artifact(ctx context.Context, id string) (Record, error)
	Artifacts(ctx context.Context, query Query) ([]Record, error)
	ArtifactTotals(ctx context.Context, project string) (count, bytes int64, err error)
	ExpiredArtifacts(ctx context.Context, now time.Time) ([]Record, error)
}

// Remote has a fleet's artifacts. It removes each once no record names that.
type Remote interface {
	Put(ctx context.Context, project, id string, file *os.File, needs ...string) error
	Open(ctx context.Context, id string) (io.ReadSeeker, error)
}

// Limits on artifacts.
const (
	MaxBytes = 64 << 30
	// leastCharge is what even an empty one takes of a quota.
	leastCharge = 4096
)

// Config is what a Service is made from.
type Config struct {
	Dir    string
	Region region.Name
	Store  Store
	// Remote is nil on one machine.
	Remote Remote
	Quotas *quota.Ledger
	// LinkKey signs links.
	LinkKey []byte
	Disk    *fairshare.Disk
}

// Service is all of a server's artifacts.
type Service struct {
	config Config
	mu     sync.Mutex
	// saving has each project's bytes that no record has yet, and saved all that have left that for a record.
	saving, saved map[string]int64
}

// Open also removes the files that no record names.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, saving: make(map[string]int64), saved: make(map[string]int64)}
	var records []Record
	var err error
	if config.Remote == nil {
		records, err = config.Store.Artifacts(ctx, Query{})
	}
	if err := errors.Join(err, os.MkdirAll(config.Dir, 0o700)); err != nil {
		return nil, err
	}
	known := make(map[string]bool)
	for _, r := range records {
		known[r.ID] = true
	}
	entries, err := os.ReadDir(config.Dir)
	for _, entry := range entries {
		if !known[entry.Name()] {
			err = errors.Join(err, os.Remove(s.path(entry.Name())))
		}
	}
	return s, err
}

func (s *Service) path(id string) string { return filepath.Join(s.config.Dir, id) }

// take counts more bytes, if there is room. stored is what the records held besides those in Service.saved.
func (s *Service) take(project string, stored, bytes int64) error {
	if bytes > s.config.Disk.RoomToStore(project) { // Without the lock, since this may call DiskHeldBy.
		return s.config.Disk.Refusal(project, "the artifact")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if most, _ := s.config.Quotas.Get(project); most.ArtifactMiB > 0 && stored+s.saved[project]+s.saving[project]+bytes > int64(most.ArtifactMiB)<<20 {
		return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d MiB of artifacts", most.ArtifactMiB)
	}
	s.saving[project] += bytes
	return nil
}

// DiskHeldBy is a share.Measure.
func (s *Service) DiskHeldBy(project string) (int64, error) {
	s.mu.Lock()
	saving := s.saving[project]
	s.mu.Unlock()
	if s.config.Remote != nil {
		return saving, nil
	}
	count, stored, err := s.config.Store.ArtifactTotals(context.Background(), project)
	return saving + stored + count*leastCharge, err
}

var errDiskFull = errdefs.New(errdefs.NoSpace, "the host's disk has no room for the artifact")

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// Save takes a record's project, name, origin and expiry. Once it has returned, the artifact survives a power cut.
func (s *Service) Save(ctx context.Context, r Record, data io.Reader) (_ Record, err error) {
	if r.Name == "" || r.Name == "." || r.Name == ".." || len(r.Name) > 255 || !utf8.ValidString(r.Name) ||
		strings.ContainsFunc(r.Name, func(c rune) bool { return c == '/' || c == '\\' || unicode.IsControl(c) }) {
		return r, errdefs.Field("name", "must be a file's name of up to 255 bytes, without slashes or control characters")
	}
	if err := s.DeleteExpired(ctx); err != nil { // They would count against the quota, and nobody can delete them.
		return r, err
	}
	s.mu.Lock()
	savedBefore := s.saved[r.Project]
	s.mu.Unlock()
	count, stored, err := s.config.Store.ArtifactTotals(ctx, r.Project)
	if stored += count*leastCharge - savedBefore; err != nil {
		return r, err
	} else if err := s.take(r.Project, stored, leastCharge); err != nil {
		return r, err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.saving[r.Project] -= leastCharge + r.Bytes; err == nil {
			s.saved[r.Project] += leastCharge + r.Bytes
		}
	}()
	r.ID = s.config.Region.NewID("ar")
	if err = s.write(ctx, &r, stored, data); err != nil || s.config.Remote != nil {
		err = errors.Join(err, s.free(r))
	}
	if err == nil {
		r.CreatedAt = time.Now().UTC().Truncate(time.Microsecond)
		if err = s.config.Store.InsertArtifact(context.WithoutCancel(ctx), r); errdefs.Is(err, errdefs.NoSpace) { // After another error, the next start judges it.
			err = errors.Join(err, s.free(r))
		}
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = errDiskFull
	}
	return r, err
}

func (s *Service) write(ctx context.Context, r *Record, stored int64, data io.Reader) error {
	file, err := os.OpenFile(s.path(r.ID), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(writerFunc(func(p []byte) (int, error) {
		if r.Bytes+int64(len(p)) > MaxBytes {
			return 0, errdefs.New(errdefs.TooLarge, "an artifact has at most %d GiB", MaxBytes>>30)
		} else if err := s.take(r.Project, stored, int64(len(p))); err != nil {
			return 0, err
		}
		r.Bytes += int64(len(p))
		return len(p), nil
	}), hash, file), data)
	if r.SHA256 = hex.EncodeToString(hash.Sum(nil)); err == nil && s.config.Remote != nil {
		err = s.config.Remote.Put(ctx, r.Project, r.ID, file)
	} else if err == nil {
		err = errors.Join(file.Sync(), hostfile.Sync(s.config.Dir))
	}
	return errors.Join(err, file.Close())
}

func (s *Service) free(r Record) error {
	if err := os.Remove(s.path(r.ID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func notFound(id string) error {
	return errdefs.New(errdefs.NotFound, "there is no artifact %.40q", id)
}

func (s *Service) find(ctx context.Context, id string) (Record, error) {
	r, err := s.config.Store.Artifact(ctx, id)
	if err == nil && (r.ID == "" || (!r.ExpiresAt.IsZero() && time.Until(r.ExpiresAt) <= 0)) {
		return Record{}, notFound(id)
	}
	return r, err
}

// Get describes one.
func (s *Service) Get(ctx context.Context, project, id string) (Record, error) {
	r, err := s.find(ctx, id)
	if err == nil && r.Project != project {
		return Record{}, notFound(id)
	}
	return r, err
}

// List returns a page.
func (s *Service) List(ctx context.Context, query Query) ([]Record, error) {
	return s.config.Store.Artifacts(ctx, query)
}

// Content opens an artifact's.
func (s *Service) Content(ctx context.Context, r Record) (io.ReadSeekCloser, error) {
	if s.config.Remote != nil {
		remote, err := s.config.Remote.Open(ctx, r.ID)
		return struct {
			io.ReadSeeker
			io.Closer
		}{remote, io.NopCloser(nil)}, err
	}
	file, err := os.Open(s.path(r.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound(r.ID)
	}
	return file, err
}

// Delete also ends its links.
func (s *Service) Delete(ctx context.Context, r Record) error {
	if found, err := s.config.Store.DeleteArtifact(context.WithoutCancel(ctx), r.ID); err != nil || !found {
		return err
	}
	return s.free(r)
}

// DeleteExpired frees the disk of those that can no longer be read.
func (s *Service) DeleteExpired(ctx context.Context) error {
	expired, err := s.config.Store.ExpiredArtifacts(ctx, time.Now())
	for i := 0; err == nil && ctx.Err() == nil && i < len(expired); i++ {
		err = s.Delete(ctx, expired[i])
	}
	return err
}
