package backend

import (
	"fmt"
	"os"
	"sync"
)

// ImageFetcher brings an image back that has been evicted to an object store. The image then stays on the disk until release is called.
// An image that no store has is no error.
type ImageFetcher func(image string) (release func(), err error)

// snapshotImages remembers the image of each stored snapshot, since an eviction asks for all of them each time.
type snapshotImages struct {
	mu         sync.Mutex
	bySnapshot map[string]string
}

// FetchImagesWith must come before any use of the store.
func (s *SnapshotStore) FetchImagesWith(fetch ImageFetcher) { s.fetchImage = fetch }

// openImage returns a pinned image of a stored snapshot.
func (s *SnapshotStore) openImage(name string) (*os.File, error) {
	release, err := s.fetchImage(name)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.images.open(name)
}

// openWholeImage is openImage for an image and its parts as one file.
func (s *SnapshotStore) openWholeImage(name string) (*os.File, error) {
	release, err := s.fetchImage(name)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.images.openWhole(name, s.scratchDir)
}

// ByImage returns the stored snapshots that need each image. With an error, it returns those that could be read.
func (s *SnapshotStore) ByImage() (snapshots map[string][]string, err error) {
	s.imagesOf.mu.Lock()
	defer s.imagesOf.mu.Unlock()
	names, err := s.dir.Names()
	known := make(map[string]string, len(names))
	snapshots = make(map[string][]string)
	for _, name := range names {
		image, isKnown := s.imagesOf.bySnapshot[name]
		if !isKnown {
			if s.dir.IsHalfMade(name) { // A snapshot that is being written has its image pinned.
				continue
			}
			var d description
			if _, readErr := s.dir.Get(name, &d); readErr != nil {
				err = fmt.Errorf("the snapshot %s: %w", name, readErr)
				continue
			}
			image = d.Image
		}
		known[name] = image
		snapshots[image] = append(snapshots[image], name)
	}
	s.imagesOf.bySnapshot = known
	return snapshots, err
}
