// Package sharedstore is a fleet's shared blob store. It keeps snapshots, images, runtimes and artifacts
// in the fleet's bucket, so that any node can get them. A node's own disk is then only a cache.
// A single server with an image store uses it for images alone.
//
// Each stored thing has a chunk manifest in the database, which lists the chunks of its files and the other
// manifests that it needs. These references keep an object from being collected while any manifest lists it.
//
//   - Store uploads, opens and collects manifests, through package chunkstore.
//   - Files presents the manifests of one kind as single files: artifacts and runtimes. ImageFiles does so for images.
//   - Snapshots wraps a node's sandbox.SnapshotStore, and fetches what the node lacks.
package sharedstore

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Options are the operator's settings.
type Options struct {
	// Location is s3://BUCKET/PREFIX, or for a single server also a directory.
	Location string
	S3       chunkstore.S3Options
	// Grace is how long something stays once no record needs it, since a backup of the database still may.
	Grace time.Duration
}

// Config is what a Store is made from.
type Config struct {
	Options
	// Flag is the setting that gave the location, and Name is what messages call the store.
	Flag, Name string
	// Remedy says what to do if the location lacks what has been stored.
	Remedy  string
	Records Records
	// MasterKey is the same on all nodes.
	MasterKey string
	// DiskLeft returns how many more bytes downloads may write to the node's disk.
	DiskLeft func() int64
	Log      *slog.Logger
}

// Store is one node's access to the fleet's bucket.
type Store struct {
	config  Config
	objects *chunkstore.Client
	keys    *chunkstore.Keyring
	// manifestLocks are by the manifest's name.
	manifestLocks flight.Locks
	// bucketChecked is set once this node has seen that its bucket is the fleet's.
	bucketChecked atomic.Bool
	uploaded      uploadCache
}

// How many files of one manifest are transferred at a time, and how many objects are removed at a time.
const (
	parallelFiles    = 4
	parallelRemovals = 8
)

// Open does not contact the bucket, so that a node starts while the bucket is down.
// The end of ctx cancels the downloads in progress.
func Open(ctx context.Context, config Config) (*Store, error) {
	keys, err := chunkstore.OpenKeyring(ctx, config.Records, chunkstore.MasterKeys{Keys: []string{config.MasterKey}})
	if err != nil {
		return nil, err
	}
	bucket, err := chunkstore.OpenObjectStore(config.Flag, config.Location, config.S3)
	if err != nil {
		return nil, err
	}
	objects := &chunkstore.Client{ObjectStore: bucket, Name: config.Name, Lifetime: ctx, DiskLeft: config.DiskLeft, Log: config.Log}
	return &Store{config: config, objects: objects, keys: keys}, nil
}

// Close drops the idle connections to the bucket.
func (s *Store) Close() { s.objects.Close() }

// openManifest is a manifest whose files can be downloaded.
type openManifest struct {
	details  Details
	key      *chunkstore.Key
	contents chunkstore.Contents
	needs    []string
}

// open reports whether there is a manifest with a name, and returns it.
func (s *Store) open(ctx context.Context, name string) (_ openManifest, found bool, err error) {
	const withContents = true
	manifest, err := s.config.Records.Manifest(ctx, name, withContents)
	if err != nil || !manifest.exists() {
		return openManifest{}, false, err
	}
	if manifest.Details.Version > newestDetailsVersion || manifest.Details.Format > snapshot.Version {
		return openManifest{}, false, errdefs.New(errdefs.BadSnapshot, "%s was stored by a newer Ramet than this node's", name)
	}
	key, err := s.findKey(ctx, manifest.KeyID)
	if err != nil {
		return openManifest{}, false, err
	}
	contents, err := chunkstore.Decode(manifest.Contents)
	if err != nil {
		return openManifest{}, false, err
	}
	return openManifest{details: manifest.Details, key: key, contents: contents, needs: manifest.Needs}, true, nil
}

// summary returns a manifest without its Contents, or the zero Manifest if there is none.
func (s *Store) summary(ctx context.Context, name string) (Manifest, error) {
	const withContents = false
	return s.config.Records.Manifest(ctx, name, withContents)
}

// findKey loads the keys again if it must, since another node may have made the key.
func (s *Store) findKey(ctx context.Context, id string) (*chunkstore.Key, error) {
	if key, err := s.keys.Find(id); err == nil {
		return key, nil
	}
	if err := s.keys.Load(ctx); err != nil {
		return nil, err
	}
	return s.keys.Find(id)
}

// Collect removes from the bucket what nothing has needed for the grace period. It is enough for one node to call it.
func (s *Store) Collect(ctx context.Context) error {
	if err := s.config.Records.CollectManifests(ctx, s.config.Grace); err != nil {
		return err
	}
	removed := []string{}
	for {
		garbage, err := s.config.Records.Garbage(ctx, removed)
		if err != nil || len(garbage) == 0 {
			return err
		}
		if err := s.removeObjects(ctx, garbage); err != nil {
			return err
		}
		removed = garbage
	}
}

func (s *Store) removeObjects(ctx context.Context, names []string) error {
	var group errgroup.Group
	group.SetLimit(parallelRemovals)
	for _, name := range names {
		group.Go(func() error { return s.objects.Remove(ctx, name) })
	}
	return group.Wait()
}
