// Package archive is the archive. It moves snapshots that nobody uses to a directory or an S3 bucket,
// and fetches one back when it is loaded.
//
// The database says which chunks make up a snapshot.
//
// Lock order: Archive.writing, a snapshot's lock.
package archive

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Options are the operator's settings.
type Options struct {
	// Location is a directory, or s3://BUCKET/PREFIX. Without one nothing is archived.
	Location string
	S3       chunkstore.S3Options
	// After is how long something goes unused first. Zero is for ever.
	After time.Duration
	// Grace is how long an object stays that no snapshot needs. A copy of the database may.
	Grace time.Duration
}

// Entry is one archived snapshot.
type Entry struct {
	Snapshot, Project, KeyID string
	// Bytes includes what it shares.
	Bytes    int64
	Contents []byte
}

// Object is one chunk in the bucket.
type Object struct {
	Name        string
	Bytes       int64
	UnusedSince time.Time
}

// Totals describe the whole archive.
type Totals struct {
	// UnderOldKeys are the snapshots that are still to be encrypted anew after a rotation.
	Snapshots, UnderOldKeys, Objects int
	Bytes                            int64
}

// Mover is what callers can ask of an Archive, or of a fleet's bucket.
type Mover interface {
	Check() error
	MoveSandbox(ctx context.Context, id string) error
	MoveSnapshot(ctx context.Context, project, id string) error
	Totals(ctx context.Context) (Totals, error)
	Rotate(ctx context.Context) error
}

// Store keeps the archive's records. Those of keys and entries survive a power cut.
type Store interface {
	chunkstore.KeyStore
	PutArchived(ctx context.Context, entry Entry) error
	DeleteArchived(ctx context.Context, snapshot string) error
	// Archived returns a zero entry if there is none.
	Archived(ctx context.Context, snapshot string) (Entry, error)
	// AllArchived leaves out the contents.
	AllArchived(ctx context.Context) ([]Entry, error)
	// SnapshotsAtRest returns, of those that are not archived, the named ones and those that only sandboxes
	// need that were paused before a time. With an id, it returns only that sandbox's.
	SnapshotsAtRest(ctx context.Context, pausedBefore time.Time, sandboxID string) ([]Entry, error)

	PutObjects(ctx context.Context, objects ...Object) error
	DeleteObject(ctx context.Context, name string) error
	Objects(ctx context.Context, after string, limit int) ([]Object, error)
	ArchiveTotals(ctx context.Context) (Totals, error)
}

// Config is what an Archive is made from.
type Config struct {
	Options
	// Backend keeps its snapshots on Shelf.
	Backend  sandbox.SnapshotStore
	Shelf    *snapshot.Shelf
	Store    Store
	Masters  chunkstore.Masters
	DiskLeft func() int64
	Log      *slog.Logger
	// HasUnknownSnapshots reports whether there are some that Store does not know, and that may need any object.
	HasUnknownSnapshots func() bool
}

// Archive is a sandbox.SnapshotStore whose snapshots may be in the bucket.
type Archive struct {
	sandbox.SnapshotStore
	config Config
	// bucket is nil if there is no archive.
	bucket   *chunkstore.Store
	keys     *chunkstore.Keyring
	refiller chunkstore.Refiller
	// writing is held for reading while chunks are stored, and for writing while unused ones are collected.
	writing sync.RWMutex
	// collectedAt belongs to Tidy.
	collectedAt time.Time
	keeping     sync.Mutex
	// holds counts the backups in progress, and collecting is held throughout a collection.
	holds      atomic.Int64
	collecting sync.Mutex

	locks flight.Locks
}

// Open does not contact the bucket, so that a server starts while that is down.
func Open(ctx context.Context, config Config) (_ *Archive, err error) {
	a := &Archive{SnapshotStore: config.Backend, config: config}
	if config.Location == "" {
		return a, nil
	} else if a.keys, err = chunkstore.OpenKeyring(ctx, config.Store, config.Masters); err != nil {
		return nil, err
	}
	a.bucket = &chunkstore.Store{Name: "the archive", Life: ctx, DiskLeft: config.DiskLeft, Log: config.Log}
	a.bucket.Bucket, err = chunkstore.OpenBucket("--archive", config.Location, config.S3)
	return a, err
}

// Close drops the idle connections.
func (a *Archive) Close() {
	if a.bucket != nil {
		a.bucket.Close()
	}
}

var errNoArchive = errdefs.New(errdefs.Conflict, "this server has no archive; it must be started with --archive")

// whileHere runs something once a snapshot's files are on the shelf, and keeps them there meanwhile.
func (a *Archive) whileHere(name string, use func() error) error {
	defer a.locks.Lock(name)()
	entry, err := a.config.Store.Archived(context.Background(), name)
	if err == nil && entry.Snapshot != "" {
		err = a.fetch(entry)
	}
	if err != nil {
		return err
	} else if a.bucket != nil {
		a.config.Shelf.Touch(name)
	}
	return use()
}

// Fetch takes a snapshot out of the archive, if it is there.
func (a *Archive) Fetch(name string) error { return a.whileHere(name, func() error { return nil }) }

// Load implements sandbox.SnapshotStore.
func (a *Archive) Load(name string, filesOnly bool) (loaded sandbox.Snapshot, err error) {
	err = a.whileHere(name, func() (err error) {
		loaded, err = a.SnapshotStore.Load(name, filesOnly)
		return err
	})
	return loaded, err
}

// Changes implements sandbox.SnapshotStore.
func (a *Archive) Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error) {
	// A microVM's takes a helper, so this holds no lock. What has just been used is not due again at once.
	if err := a.Fetch(name); err != nil {
		return nil, nil, err
	}
	return a.SnapshotStore.Changes(ctx, name)
}

// Export implements sandbox.SnapshotStore.
func (a *Archive) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (write func(io.Writer) error, err error) {
	err = a.whileHere(name, func() (err error) {
		write, err = a.SnapshotStore.Export(ctx, name, details, options)
		return err
	})
	return write, err
}

// Delete implements sandbox.SnapshotStore.
func (a *Archive) Delete(name string) error {
	defer a.locks.Lock(name)()
	ctx := context.Background()
	entry, err := a.config.Store.Archived(ctx, name)
	if entry.Snapshot != "" {
		err = a.config.Store.DeleteArchived(ctx, name)
	}
	return errors.Join(err, a.SnapshotStore.Delete(name))
}

// Totals describes the archive.
func (a *Archive) Totals(ctx context.Context) (Totals, error) {
	if a.bucket == nil {
		return Totals{}, errNoArchive
	}
	return a.config.Store.ArchiveTotals(ctx)
}

// Rotate gives each project a new key, under a new master unless the operator gives those.
// Tidy then encrypts the archived snapshots anew.
func (a *Archive) Rotate(ctx context.Context) error {
	if a.bucket == nil {
		return errNoArchive
	}
	a.writing.Lock()
	defer a.writing.Unlock()
	return a.keys.Rotate(context.WithoutCancel(ctx))
}
