// Package archive is the snapshot archive of a single machine. It moves the files of snapshots that nobody uses
// to an object store, and fetches them back when a snapshot is needed again.
//
// An Archive wraps the local sandbox.SnapshotStore, so the life cycle does not know where a snapshot's files are.
// An archived snapshot keeps its description on the local disk, and an Entry in the database lists its chunks.
// Package chunkstore does the transfers. A fleet uses package sharedstore instead.
//
// Lock order: Archive.maintaining, Archive.collecting, Archive.writing, a snapshot's lock in Archive.snapshotLocks.
package archive

import (
	"context"
	"encoding/json"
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
	// After is how long a snapshot goes unused before it is archived. With zero, snapshots are archived only on request.
	After time.Duration
	// Grace is how long an object stays once no snapshot needs it, since a copy of the database still may.
	Grace time.Duration
}

// Mover is what the API's archive routes ask for. An Archive implements it on a single machine.
type Mover interface {
	// Check returns an errdefs.Conflict error if the server has no archive.
	Check() error
	MoveSandbox(ctx context.Context, id string) error
	MoveSnapshot(ctx context.Context, project, id string) error
	Totals(ctx context.Context) (Totals, error)
	Rotate(ctx context.Context) error
}

// Config is what an Archive is made from.
type Config struct {
	Options
	// Local is the snapshot store to wrap, and Directory is where Local keeps its snapshots.
	Local      sandbox.SnapshotStore
	Directory  *snapshot.Directory
	Records    Records
	MasterKeys chunkstore.MasterKeys
	// DiskLeft returns how many more bytes a fetch may write to the host's disk.
	DiskLeft func() int64
	Log      *slog.Logger
	// HasUnknownSnapshots reports whether snapshots exist that Records does not know. Such a snapshot may need any object.
	HasUnknownSnapshots func() bool
}

// Archive is a sandbox.SnapshotStore whose snapshots may have their files in an object store.
type Archive struct {
	// SnapshotStore is the local store. It serves the calls that need no archived file.
	sandbox.SnapshotStore
	config Config
	// objects and keys are nil if the operator has given no location.
	objects  *chunkstore.Client
	keys     *chunkstore.Keyring
	restorer chunkstore.Restorer

	// maintaining is held throughout Maintain, and guards collectedAt.
	maintaining sync.Mutex
	collectedAt time.Time
	// collecting is held throughout a collection of unused objects, and holds counts the backups that forbid one.
	collecting sync.Mutex
	holds      atomic.Int64
	// writing is held for reading while chunks are stored, and for writing by a collection or a rotation of the keys.
	writing       sync.RWMutex
	snapshotLocks flight.Locks
}

// Open does not contact the object store, so that a server starts while the store is down.
// The end of ctx cancels the downloads in progress.
func Open(ctx context.Context, config Config) (*Archive, error) {
	a := &Archive{SnapshotStore: config.Local, config: config}
	if !a.isEnabled() {
		return a, nil
	}
	keys, err := chunkstore.OpenKeyring(ctx, config.Records, config.MasterKeys)
	if err != nil {
		return nil, err
	}
	store, err := chunkstore.OpenObjectStore("--archive", config.Location, config.S3)
	if err != nil {
		return nil, err
	}
	a.keys = keys
	a.objects = &chunkstore.Client{ObjectStore: store, Name: "the archive", Lifetime: ctx, DiskLeft: config.DiskLeft, Log: config.Log}
	return a, nil
}

func (a *Archive) isEnabled() bool { return a.config.Location != "" }

// Close drops the idle connections to the object store.
func (a *Archive) Close() {
	if a.isEnabled() {
		a.objects.Close()
	}
}

// Check implements Mover.
func (a *Archive) Check() error {
	if !a.isEnabled() {
		return errdefs.New(errdefs.Conflict, "this server has no archive; it must be started with --archive")
	}
	return nil
}

// Totals describes the whole archive.
func (a *Archive) Totals(ctx context.Context) (Totals, error) {
	if err := a.Check(); err != nil {
		return Totals{}, err
	}
	return a.config.Records.ArchiveTotals(ctx)
}

// Rotate gives each project a new key, under a new master key unless the operator supplies the master keys.
// Maintain then encrypts the archived snapshots again.
func (a *Archive) Rotate(ctx context.Context) error {
	if err := a.Check(); err != nil {
		return err
	}
	a.writing.Lock()
	defer a.writing.Unlock()
	return a.keys.Rotate(context.WithoutCancel(ctx))
}

// describe reads a snapshot's local description. The part about the machine belongs to the back end, and is ignored.
func (a *Archive) describe(name string) (*snapshot.Stored, error) {
	return a.config.Directory.Get(name, new(json.RawMessage))
}

// openEntry returns an archived snapshot's key, and the list of its chunks.
func (a *Archive) openEntry(entry Entry) (*chunkstore.Key, chunkstore.Contents, error) {
	key, err := a.keys.Find(entry.KeyID)
	if err != nil {
		return nil, nil, err
	}
	contents, err := chunkstore.Decode(entry.Contents)
	if err != nil {
		return nil, nil, err
	}
	return key, contents, nil
}
