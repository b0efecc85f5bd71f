package artifact

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"ramet/internal/sys/hostfile"
)

// ContentStore keeps the artifacts' data. The Service always receives an artifact into a file of its directory first.
// A single machine uses LocalContent, which keeps that file, and a fleet uses SharedContent, which uploads it.
type ContentStore interface {
	// Commit takes over a received file. Once it has returned, the data survives a power cut.
	Commit(ctx context.Context, record Record, file *os.File) error
	// Open returns an artifact's data.
	Open(ctx context.Context, id string) (io.ReadSeekCloser, error)
	// LocalIDs returns the artifacts whose files belong in the Service's directory.
	LocalIDs(ctx context.Context) ([]string, error)
	// LocalBytes returns how much of this host's disk a project's committed artifacts take.
	LocalBytes(ctx context.Context, project string) (int64, error)
}

// LocalContent is the ContentStore of a single machine.
type LocalContent struct {
	// Dir is the Service's directory.
	Dir     string
	Records Store
}

// Commit implements ContentStore.
func (l LocalContent) Commit(_ context.Context, _ Record, file *os.File) error {
	if err := file.Sync(); err != nil {
		return err
	}
	return hostfile.Sync(l.Dir)
}

// Open implements ContentStore.
func (l LocalContent) Open(_ context.Context, id string) (io.ReadSeekCloser, error) {
	file, err := os.Open(filepath.Join(l.Dir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound(id)
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// LocalIDs implements ContentStore.
func (l LocalContent) LocalIDs(ctx context.Context) ([]string, error) {
	records, err := l.Records.Artifacts(ctx, Query{})
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(records))
	for i, record := range records {
		ids[i] = record.ID
	}
	return ids, nil
}

// LocalBytes implements ContentStore.
func (l LocalContent) LocalBytes(ctx context.Context, project string) (int64, error) {
	return chargedBytes(ctx, l.Records, project)
}

// Remote is the artifacts' part of a fleet's shared store, which removes a file once no record names it.
type Remote interface {
	Put(ctx context.Context, project, id string, file *os.File, needs ...string) error
	Open(ctx context.Context, id string) (io.ReadSeeker, error)
}

// SharedContent is the ContentStore of a fleet. It keeps nothing on the node's disk.
type SharedContent struct {
	Remote Remote
}

// Commit implements ContentStore.
func (s SharedContent) Commit(ctx context.Context, record Record, file *os.File) error {
	if err := s.Remote.Put(ctx, record.Project, record.ID, file); err != nil {
		return err
	}
	return os.Remove(file.Name())
}

// Open implements ContentStore.
func (s SharedContent) Open(ctx context.Context, id string) (io.ReadSeekCloser, error) {
	data, err := s.Remote.Open(ctx, id)
	if err != nil {
		return nil, err
	}
	return nopCloser{data}, nil
}

type nopCloser struct{ io.ReadSeeker }

func (nopCloser) Close() error { return nil }

// LocalIDs implements ContentStore.
func (SharedContent) LocalIDs(context.Context) ([]string, error) { return nil, nil }

// LocalBytes implements ContentStore.
func (SharedContent) LocalBytes(context.Context, string) (int64, error) { return 0, nil }
