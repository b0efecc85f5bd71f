package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"ramet/internal/sys/errdefs"
)

const (
	// MaxBytes is the size of the largest artifact.
	MaxBytes = 64 << 30
	// overheadBytes is what each artifact takes of a quota besides its data, so that empty ones are not free.
	overheadBytes = 4096
)

// Save stores data as a new artifact. It takes the project, the name, the origin and the expiry from record,
// and returns the complete record. Once it has returned, the artifact survives a power cut.
func (s *Service) Save(ctx context.Context, record Record, data io.Reader) (Record, error) {
	if !isValidName(record.Name) {
		return Record{}, errdefs.Field("name", "must be a file's name of up to 255 bytes, without slashes or control characters")
	}
	// Expired artifacts would count against the quota, and their owner cannot delete them.
	if err := s.DeleteExpired(ctx); err != nil {
		return Record{}, err
	}
	reserved, err := s.reserve(ctx, record.Project)
	if err != nil {
		return Record{}, err
	}
	record.ID = s.config.Region.NewID("ar")
	err = s.store(ctx, &record, reserved, data)
	if err != nil {
		reserved.cancel()
		return Record{}, explainFullDisk(err)
	}
	reserved.finish()
	return record, nil
}

func isValidName(name string) bool {
	if name == "" || name == "." || name == ".." || len(name) > 255 || !utf8.ValidString(name) {
		return false
	}
	return !strings.ContainsFunc(name, func(c rune) bool { return c == '/' || c == '\\' || unicode.IsControl(c) })
}

func explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the artifact")
	}
	return err
}

// store writes the data and then the record, which it completes.
func (s *Service) store(ctx context.Context, record *Record, reserved *reservation, data io.Reader) error {
	if err := s.receive(ctx, record, reserved, data); err != nil {
		return errors.Join(err, s.removeFile(record.ID))
	}
	record.CreatedAt = time.Now().UTC().Truncate(time.Microsecond)
	err := s.config.Store.InsertArtifact(context.WithoutCancel(ctx), *record)
	// After any other error the record may have been written, so the file stays until the next start has looked.
	if errdefs.Is(err, errdefs.NoSpace) {
		return errors.Join(err, s.removeFile(record.ID))
	}
	return err
}

func (s *Service) receive(ctx context.Context, record *Record, reserved *reservation, data io.Reader) (err error) {
	file, err := os.OpenFile(s.path(record.ID), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	hash := sha256.New()
	record.Bytes, err = io.Copy(io.MultiWriter(reserved, hash, file), data)
	if err != nil {
		return err
	}
	record.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return s.config.Content.Commit(ctx, *record, file)
}

// reservation is the room that one save has taken of its project's quota and share of the disk.
// It is an io.Writer that takes room for whatever is written to it.
type reservation struct {
	service *Service
	project string
	// baseline is the project's recorded bytes at the beginning, less Service.finished at that time.
	// Adding the present Service.finished gives the recorded bytes, without asking the database for each write.
	baseline int64
	bytes    int64
}

// reserve begins with the room of an empty artifact.
func (s *Service) reserve(ctx context.Context, project string) (*reservation, error) {
	s.mu.Lock()
	finished := s.finished[project]
	s.mu.Unlock()
	recorded, err := chargedBytes(ctx, s.config.Store, project)
	if err != nil {
		return nil, err
	}
	r := &reservation{service: s, project: project, baseline: recorded - finished}
	if err := r.grow(overheadBytes); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *reservation) Write(data []byte) (int, error) {
	if r.bytes-overheadBytes+int64(len(data)) > MaxBytes {
		return 0, errdefs.New(errdefs.TooLarge, "an artifact has at most %d GiB", MaxBytes>>30)
	}
	if err := r.grow(int64(len(data))); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (r *reservation) grow(bytes int64) error {
	s := r.service
	// This must not hold s.mu, since it may call DiskHeldBy.
	if bytes > s.config.Disk.RoomToStore(r.project) {
		return s.config.Disk.Refusal(r.project, "the artifact")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	limits, _ := s.config.Quotas.Get(r.project)
	used := r.baseline + s.finished[r.project] + s.receiving[r.project]
	if limits.ArtifactMiB > 0 && used+bytes > int64(limits.ArtifactMiB)<<20 {
		return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d MiB of artifacts", limits.ArtifactMiB)
	}
	s.receiving[r.project] += bytes
	r.bytes += bytes
	return nil
}

// cancel gives the room back.
func (r *reservation) cancel() {
	r.service.mu.Lock()
	defer r.service.mu.Unlock()
	r.service.receiving[r.project] -= r.bytes
}

// finish hands the room over to the artifact's record.
func (r *reservation) finish() {
	r.service.mu.Lock()
	defer r.service.mu.Unlock()
	r.service.receiving[r.project] -= r.bytes
	r.service.finished[r.project] += r.bytes
}
