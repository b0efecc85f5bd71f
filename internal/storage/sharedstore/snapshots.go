package sharedstore

import (
	"context"
	"io"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/flight"
)

// Snapshots is a node's sandbox.SnapshotStore. It fetches from the bucket the snapshots that the node lacks,
// and uploads those that it is asked to share. All of its exported fields must be set.
type Snapshots struct {
	// SnapshotStore is the node's own store, and Directory is where that keeps its snapshots.
	sandbox.SnapshotStore
	Directory *snapshot.Directory
	Local     Local
	Images    Images
	Store     *Store
	Records   SnapshotRecords
	// Scratch is a directory for temporary files.
	Scratch string

	restorer chunkstore.Restorer
	// runtimeLocks are by the runtime's id. One is held while a runtime is packed or unpacked.
	runtimeLocks flight.Locks
}

// Local is what Snapshots needs to know of the node's back end, besides its snapshot store.
type Local interface {
	// Needs reads the description of a snapshot on this node.
	Needs(name string) (*snapshot.Stored, snapshot.Needs, error)
	// PackRuntime writes one of this node's runtimes as a tar.
	PackRuntime(id string, w io.Writer) error
	// AddRuntime unpacks what PackRuntime has written on another node, unless this node has the runtime.
	AddRuntime(id string, open func() (io.Reader, error)) error
}

// Images is the node's image cache. A snapshot's image travels with the snapshot.
type Images interface {
	// Share uploads an image to the bucket.
	Share(ctx context.Context, project, name string) error
	// Fetch downloads an image from the bucket, unless this node has it.
	Fetch(ctx context.Context, name string) error
}

func manifestNames(snapshots []string) []string {
	var names []string
	for _, name := range snapshots {
		names = append(names, snapshotPrefix+name)
	}
	return names
}

func snapshotNames(manifests []string) []string {
	var names []string
	for _, name := range manifests {
		names = append(names, strings.TrimPrefix(name, snapshotPrefix))
	}
	return names
}

func (s *Snapshots) lock(name string) (unlock func()) {
	return s.Store.manifestLocks.Lock(snapshotPrefix + name)
}

// Load implements sandbox.SnapshotStore.
func (s *Snapshots) Load(name string, filesOnly bool) (loaded sandbox.Snapshot, err error) {
	err = s.useOrFetch(name, fetchOptions{withRuntime: !filesOnly}, func() (err error) {
		loaded, err = s.SnapshotStore.Load(name, filesOnly)
		return err
	})
	return loaded, err
}

// Changes implements sandbox.SnapshotStore.
func (s *Snapshots) Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error) {
	const filesOnly = true
	loaded, err := s.Load(name, filesOnly) // This fetches the snapshot if the node lacks it.
	if err != nil {
		return nil, nil, err
	}
	defer loaded.Close()
	return s.SnapshotStore.Changes(ctx, name)
}

// Export implements sandbox.SnapshotStore.
func (s *Snapshots) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (write func(io.Writer) error, err error) {
	err = s.useOrFetch(name, fetchOptions{}, func() (err error) {
		write, err = s.SnapshotStore.Export(ctx, name, details, options)
		return err
	})
	return write, err
}

// Delete implements sandbox.SnapshotStore. It removes only this node's copy. The bucket's goes once no record names it.
func (s *Snapshots) Delete(name string) error {
	unlock := s.lock(name)
	defer unlock()
	return s.SnapshotStore.Delete(name)
}

// Bytes implements sandbox.SnapshotStore. A snapshot that this node lacks counts with its size in the bucket.
func (s *Snapshots) Bytes(names ...string) int64 {
	var elsewhere []string
	for _, name := range names {
		if name != "" && s.Directory.IsHalfMade(name) {
			elsewhere = append(elsewhere, name)
		}
	}
	local := s.SnapshotStore.Bytes(names...)
	if len(elsewhere) == 0 {
		return local
	}
	// If the database is down, the write that the caller makes next fails too.
	inBucket, _ := s.Records.ManifestBytes(s.Store.objects.Lifetime, manifestNames(elsewhere))
	return local + inBucket
}

// CPUFeatures returns the CPU features that a host needs to run a snapshot's memory. The snapshot need not be on this node.
func (s *Snapshots) CPUFeatures(ctx context.Context, name string) ([]string, error) {
	if _, needs, err := s.Local.Needs(name); err == nil {
		return needs.CPUFeatures, nil
	}
	manifest, err := s.Store.summary(ctx, snapshotPrefix+name)
	return snapshot.WithoutFormatMarks(manifest.Details.CPUFeatures), err
}

// Format returns the newest format that any of some snapshots has, and at least 1. They need not be on this node.
func (s *Snapshots) Format(ctx context.Context, names []string) (int, error) {
	newest := 1
	var elsewhere []string
	for _, name := range names {
		if name == "" {
			continue
		}
		stored, _, err := s.Local.Needs(name)
		if err != nil {
			elsewhere = append(elsewhere, name)
			continue
		}
		newest = max(newest, stored.Version())
	}
	if len(elsewhere) == 0 {
		return newest, nil
	}
	inBucket, err := s.Records.NewestFormat(ctx, manifestNames(elsewhere))
	return max(newest, inBucket), err
}
