package chunkstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"ramet/internal/sys/hostfile"
)

// directoryStore is an ObjectStore that keeps each object in a file.
type directoryStore struct {
	root string
}

// draftsDir is the subdirectory for the objects that are being written.
const draftsDir = "drafts"

func openDirectory(root string) (ObjectStore, error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	return directoryStore{root: root}, nil
}

func (d directoryStore) path(name string) string { return filepath.Join(d.root, name) }

// draftPrefix is how the names of an object's temporary files begin.
func draftPrefix(name string) string { return path.Join(draftsDir, path.Base(name)) }

func (d directoryStore) Size(_ context.Context, name string) (int64, error) {
	info, err := os.Stat(d.path(name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d directoryStore) Get(_ context.Context, name string) ([]byte, error) {
	file, err := os.Open(d.path(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxObjectBytes))
}

// Put never makes the root again, since a missing root may be a file system that is not mounted.
func (d directoryStore) Put(_ context.Context, name string, data []byte) error {
	parent := path.Dir(name)
	for _, dir := range []string{draftsDir, path.Dir(parent), parent} {
		if err := makeDurableDir(d.path(dir)); err != nil {
			return err
		}
	}
	return hostfile.ReplaceVia(d.path(draftPrefix(name)), d.path(name), data)
}

func makeDurableDir(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return hostfile.Sync(filepath.Dir(dir))
}

// Remove also removes the temporary files that a crash has left of the object.
func (d directoryStore) Remove(_ context.Context, name string) error {
	drafts, _ := fs.Glob(os.DirFS(d.root), draftPrefix(name)+"*") // The pattern is valid.
	for _, file := range append(drafts, name) {
		if err := os.Remove(d.path(file)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (directoryStore) Close() {}
