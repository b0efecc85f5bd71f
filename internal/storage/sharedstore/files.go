package sharedstore

import (
	"context"
	"io"
	"io/fs"
	"os"

	"ramet/internal/sys/hostfile"
)

// Files is the things of one kind in the bucket, each of which is a single file.
type Files struct {
	store  *Store
	prefix string
}

// Artifacts returns the fleet's artifacts.
func (s *Store) Artifacts() Files { return Files{store: s, prefix: artifactPrefix} }

func (s *Store) runtimes() Files { return Files{store: s, prefix: runtimePrefix} }

// Has reports whether the bucket has a file. Such a file then stays for at least the grace period.
func (f Files) Has(ctx context.Context, name string) (bool, error) {
	found, err := f.store.config.Records.HoldManifests(ctx, []string{f.prefix + name})
	return len(found) > 0, err
}

// Put stores a file under a project's key, unless a file has the name already.
// needs names the files of the same kind that must stay as long as this one does. They must be in the bucket.
func (f Files) Put(ctx context.Context, project, name string, file *os.File, needs ...string) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return f.put(ctx, project, name, info.Size(), f.store.uploadFiles(singleFile{file}), needs)
}

func (f Files) put(ctx context.Context, project, name string, size int64, upload uploadFunc, needs []string) error {
	unlock := f.store.manifestLocks.Lock(f.prefix + name)
	defer unlock()
	has, err := f.Has(ctx, name)
	if err != nil || has {
		return err
	}
	manifest := Manifest{Name: f.prefix + name, Details: Details{Size: size}}
	for _, needed := range needs {
		manifest.Needs = append(manifest.Needs, f.prefix+needed)
	}
	return f.store.put(ctx, project, manifest, upload)
}

// singleFileName is what the contents of a manifest call its only file.
const singleFileName = "file"

// singleFile is a fileSet of one file.
type singleFile struct{ file *os.File }

func (singleFile) FileNames() []string { return []string{singleFileName} }

// Open opens the file again, since the upload reads and closes what it is given.
func (s singleFile) Open(string) (*os.File, error) { return os.Open(hostfile.PathOf(s.file)) }

// Open returns a file that is downloaded as it is read, or fs.ErrNotExist if there is no such file.
func (f Files) Open(ctx context.Context, name string) (io.ReadSeeker, error) {
	manifest, err := f.openManifest(ctx, name)
	if err != nil {
		return nil, err
	}
	reader := &chunkReader{objects: f.store.objects, key: manifest.key, chunks: manifest.contents[0].Chunks}
	return io.NewSectionReader(reader, 0, manifest.details.Size), nil
}

func (f Files) openManifest(ctx context.Context, name string) (openManifest, error) {
	manifest, found, err := f.store.open(ctx, f.prefix+name)
	if err != nil {
		return openManifest{}, err
	}
	if !found || len(manifest.contents) != 1 {
		return openManifest{}, fs.ErrNotExist
	}
	return manifest, nil
}
