package server

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"ramet/internal/database"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/project/secrets"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/host"
)

// imageStore is the object store that a single server is given for its images. It implements imagecache.Remote.
//
// The server works without it, as long as the images are on the disk. So while the store fails, Has and Put
// fail at once and the store seems empty: no pull waits for an upload, and no image is evicted in the belief that the store has it.
type imageStore struct {
	sharedstore.ImageFiles
	store *sharedstore.Store
	index *database.ImageStoreIndex

	mu sync.Mutex
	// failure is the outcome of the last check, or the error of a later upload.
	failure error
}

// openImageStore does not contact the store.
func openImageStore(ctx context.Context, options Options, db *database.DB, vault *secrets.Vault, machine host.Meter) (*imageStore, error) {
	store, err := sharedstore.Open(ctx, sharedstore.Config{
		Options:   options.ImageStore,
		Flag:      "--image-store",
		Name:      "the image store",
		Remedy:    "mount it, or copy its objects there",
		Records:   db.ImageStore,
		MasterKey: hex.EncodeToString(vault.Derive("image store")),
		DiskLeft:  spareDisk(machine),
		Log:       options.Log,
	})
	if err != nil {
		return nil, err
	}
	return &imageStore{ImageFiles: store.Images(), store: store, index: db.ImageStore}, nil
}

func (s *imageStore) lastFailure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *imageStore) setFailure(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
}

// Has implements imagecache.Remote.
func (s *imageStore) Has(ctx context.Context, name string) (bool, error) {
	if err := s.lastFailure(); err != nil {
		return false, err
	}
	return s.ImageFiles.Has(ctx, name)
}

// Stored implements imagecache.Remote.
func (s *imageStore) Stored(ctx context.Context, names []string) ([]string, error) {
	if s.lastFailure() != nil {
		return nil, nil
	}
	return s.ImageFiles.Stored(ctx, names)
}

// Hold implements imagecache.Remote.
func (s *imageStore) Hold(ctx context.Context, names []string) ([]string, error) {
	if s.lastFailure() != nil {
		return nil, nil // Nothing is collected meanwhile.
	}
	return s.ImageFiles.Hold(ctx, names)
}

// Put implements imagecache.Remote.
func (s *imageStore) Put(ctx context.Context, project, name string, content io.ReaderAt, size int64, needs ...string) error {
	if err := s.lastFailure(); err != nil {
		return err
	}
	err := s.ImageFiles.Put(ctx, project, name, content, size, needs...)
	if errdefs.Is(err, errdefs.Unavailable) {
		s.setFailure(err)
	}
	return err
}

// Repair implements imagecache.Remote.
func (s *imageStore) Repair(ctx context.Context, name string, content io.ReaderAt, check imagecache.ObjectCheck) (int, error) {
	if err := s.lastFailure(); err != nil {
		return 0, err
	}
	return s.ImageFiles.Repair(ctx, name, content, check)
}

// check finds out whether the store answers, and has what this server has put there.
func (s *imageStore) check(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.store.Check(ctx)
	s.setFailure(err)
	return err
}

// uploadMissing uploads the images on the disk that records or snapshots name, and that the store lacks.
// Those are from before the server had the store, or from a time when the store was down.
func (s *imageStore) uploadMissing(ctx context.Context, cache *imagecache.Cache, needed []string) error {
	if s.lastFailure() != nil {
		return nil // The check has logged why.
	}
	recorded, err := s.index.RecordedImages(ctx)
	if err != nil {
		return err
	}
	wanted := slices.Compact(slices.Sorted(slices.Values(slices.Concat(needed, recorded))))
	stored, err := s.ImageFiles.Stored(ctx, wanted)
	if err != nil {
		return err
	}
	slices.Sort(stored)
	// A built-in image is uploaded only as the base of a template.
	missing := slices.DeleteFunc(wanted, func(image string) bool {
		_, isStored := slices.BinarySearch(stored, image)
		return isStored || builtin.IsBuiltIn(image) || !cache.IsHere(imagecache.Record{Image: image})
	})
	if len(missing) == 0 {
		return nil
	}
	projects, err := s.index.Projects(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for _, image := range missing {
		owner := slices.IndexFunc(projects, func(project string) bool { return builtin.VisibleTo(project, image) })
		if owner >= 0 && s.lastFailure() == nil {
			failures = append(failures, cache.Upload(ctx, projects[owner], image))
		}
	}
	return errors.Join(failures...)
}

// holdImages keeps a store from collecting some images, and what the images and layers on the disk have there.
func holdImages(ctx context.Context, remote imagecache.Remote, cache *imagecache.Cache, needed []string) error {
	local, err := cache.RemoteFiles()
	if err != nil {
		return err
	}
	const namesPerWrite = 1000 // A create may be waiting for the database.
	for names := range slices.Chunk(slices.Concat(local, needed), namesPerWrite) {
		if _, err := remote.Hold(ctx, names); err != nil {
			return err
		}
	}
	return nil
}
