package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"ramet/internal/fault"
	"ramet/internal/hostfile"
	"ramet/internal/image"
	"ramet/internal/sandbox"
	"ramet/internal/snapshot"
	"ramet/internal/store"
)

// Source is a running server.
type Source struct {
	DataDir   string
	Store     *store.Store
	Sandboxes *sandbox.Manager
	Shelf     *snapshot.Shelf
	// Images returns those that snapshots and templates need.
	Images func() ([]string, bool)

	taking sync.Mutex
}

// keyNames are what a data directory has of keys and certificates.
var keyNames = []string{"api-key", "secrets-key", "archive-key", "acme"}

// Take fixes the records and snapshots as they are now. It returns the function
// that writes them and the volumes, which must be called.
func (s *Source) Take(ctx context.Context, withKeys bool) (write func(io.Writer) error, err error) {
	if !s.taking.TryLock() {
		return nil, fault.New(fault.Conflict, "another backup is being taken")
	}
	staged, err := os.MkdirTemp(filepath.Join(s.DataDir, "scratch"), "backup-")
	done := func() error {
		defer s.taking.Unlock()
		return os.RemoveAll(staged)
	}
	if err == nil {
		err = s.stage(ctx, staged, withKeys)
	}
	if err != nil {
		return nil, errors.Join(err, done())
	}
	return func(to io.Writer) error {
		w, err := NewWriter(to)
		if err == nil {
			err = w.AddTree(staged, "")
		}
		if err == nil {
			err = w.AddTree(filepath.Join(s.DataDir, "volumes"), "volumes")
		}
		if err := errors.Join(err, done()); err != nil {
			return err
		}
		return w.Close()
	}, nil
}

// stage gives a second name to all that never changes, which takes no time and no room.
func (s *Source) stage(ctx context.Context, staged string, withKeys bool) error {
	running, release, err := s.Sandboxes.KeepRunning(ctx)
	if err != nil {
		return err
	}
	defer release()
	defer s.Shelf.Hold()()
	link := func(names ...string) (err error) {
		for _, name := range names {
			err = errors.Join(err, hostfile.LinkTree(filepath.Join(s.DataDir, name), filepath.Join(staged, name)))
		}
		return err
	}
	// Images and artifacts are linked before the records are copied, and again after, since they come and go.
	linkOthers := func() error {
		files, err := s.imageFiles()
		return errors.Join(err, link(append(files, "artifacts")...))
	}
	archiveKey := func() []byte {
		key, _ := os.ReadFile(filepath.Join(s.DataDir, "archive-key")) // There may be none.
		return key
	}
	keyBefore := archiveKey()
	if err := linkOthers(); err != nil {
		return err
	}
	snapshots, err := s.Store.CopyTo(ctx, filepath.Join(staged, "ramet.db"), running)
	for _, name := range slices.DeleteFunc(snapshots, func(name string) bool { return name == "" }) {
		err = errors.Join(err, link(filepath.Join("snapshots", name)))
	}
	if withKeys {
		if err = errors.Join(err, link(keyNames...)); !slices.Equal(keyBefore, archiveKey()) {
			return fault.New(fault.Conflict, "the archive's key was rotated while the backup was being taken; try again")
		}
	}
	return errors.Join(err, linkOthers(), link("runtimes"))
}

// imageFiles leaves out the images that are only cached.
func (s *Source) imageFiles() (files []string, err error) {
	images, _ := s.Images() // A snapshot that cannot be read needs none.
	slices.Sort(images)
	for _, name := range slices.DeleteFunc(slices.Compact(images), func(name string) bool { return name == "" }) {
		parts, err := image.PartsOf(filepath.Join(s.DataDir, "images", name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("image %s: %w", name, err)
		}
		own := append(parts.Files(name), name, strings.TrimSuffix(name, image.Extension)+image.PartsExtension)
		for _, layer := range parts.Layers {
			own = append(own, layer+image.IndexExtension)
		}
		for _, file := range own {
			files = append(files, filepath.Join("images", file))
		}
	}
	return files, nil
}
