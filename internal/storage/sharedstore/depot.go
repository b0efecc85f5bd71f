// Package sharedstore keeps a fleet's snapshots, images, runtimes and artifacts in its bucket, so that any node can have them.
// A node's own disk is then only a cache.
//
// Each is a bundle: files in chunks, and the other bundles that it needs. The database has the bundles, and its
// references keep an object from being collected while any of them has it.
package sharedstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Options are the operator's settings.
type Options struct {
	// Location is s3://BUCKET/PREFIX.
	Location string
	S3       chunkstore.S3Options
	// Grace is how long something stays that no record needs. A backup of the database may.
	Grace time.Duration
}

// The kinds of bundle, with which their names begin.
const (
	snapshots = "snapshots/"
	runtimes  = "runtimes/"
	Images    = "images/"
	Artifacts = "artifacts/"
)

// Bundle is some files in the bucket.
type Bundle struct {
	Name, KeyID string
	// Bytes includes what it shares.
	Bytes    int64
	Contents []byte
	Details  Details
	Needs    []string
}

// Details are what a bundle's chunks do not say.
type Details struct {
	Version int `json:"version"`
	// Size is that of its one file, unless it is a snapshot, whose Description has those.
	Size        int64    `json:"size,omitempty"`
	Description []byte   `json:"description,omitempty"`
	CPUFeatures []string `json:"cpu_features,omitempty"`
	// Format is a snapshot's, unless it is the first.
	Format int `json:"format,omitempty"`
}

const newestDetails = 2

// version is 2 only for details that have a Format. A node that knows none then refuses the bundle before it fetches any of it.
func (d Details) version() int {
	if d.Format == 0 {
		return 1
	}
	return newestDetails
}

// ErrCollected says that something which a new bundle needs has been collected meanwhile.
var ErrCollected = errdefs.New(errdefs.Unavailable, "a part of it was removed from the bucket while it was being stored; try again")

// Store keeps the records. A write that has returned survives a power cut.
type Store interface {
	chunkstore.KeyStore
	// ReserveObject returns the name of the object for some content, and its size if it is whole.
	ReserveObject(ctx context.Context, content, proposed string) (name string, bytes int64, err error)
	// PutBundle takes its objects with their sizes. It leaves one of the same name as it is.
	PutBundle(ctx context.Context, bundle Bundle, objects map[string]int64) error
	// Bundle returns a zero one if there is none.
	Bundle(ctx context.Context, name string, withContents bool) (Bundle, error)
	// FindBundles returns those that there are. HoldBundles also starts their grace anew.
	FindBundles(ctx context.Context, names []string) ([]string, error)
	HoldBundles(ctx context.Context, names []string) ([]string, error)
	// SomeObjects returns a few that bundles have, if there are any.
	SomeObjects(ctx context.Context) ([]string, error)
	// BundleBytes counts what they share once.
	BundleBytes(ctx context.Context, names []string) (int64, error)
	// NewestFormat returns the highest Format in the details of some bundles.
	NewestFormat(ctx context.Context, names []string) (int, error)
	// CollectBundles makes garbage of what no record has needed for a time.
	CollectBundles(ctx context.Context, grace time.Duration) error
	// Garbage forgets some objects that have been removed, and returns some more.
	Garbage(ctx context.Context, removed []string) ([]string, error)
	SnapshotsInUse(ctx context.Context, project string) ([]string, error)
}

// Config is what a Depot is made from.
type Config struct {
	Options
	Store Store
	// Master is the same on all nodes.
	Master   string
	DiskLeft func() int64
	Log      *slog.Logger
}

// Depot is the bucket.
type Depot struct {
	config Config
	bucket *chunkstore.Store
	keys   *chunkstore.Keyring
	// locks are by bundle.
	locks   flight.Locks
	checked atomic.Bool

	mu sync.Mutex
	// sent has the chunks of some files, since snapshots share most of theirs.
	sent map[sentFile][]*chunkstore.Chunk
}

type sentFile struct {
	keyID    string
	inode    uint64
	size     int64
	modified time.Time
}

// Open does not contact the bucket, so that a node starts while that is down.
func Open(ctx context.Context, config Config) (_ *Depot, err error) {
	d := &Depot{config: config, sent: make(map[sentFile][]*chunkstore.Chunk)}
	if d.keys, err = chunkstore.OpenKeyring(ctx, config.Store, chunkstore.Masters{Keys: []string{config.Master}}); err != nil {
		return nil, err
	}
	d.bucket = &chunkstore.Store{Name: "the fleet's bucket", Life: ctx, DiskLeft: config.DiskLeft, Log: config.Log}
	d.bucket.Bucket, err = chunkstore.OpenBucket("--bucket", config.Location, config.S3)
	return d, err
}

// Close drops the idle connections.
func (d *Depot) Close() { d.bucket.Close() }

// Has reports whether there is a bundle, which then stays for the time of grace.
func (d *Depot) Has(ctx context.Context, name string) (bool, error) {
	found, err := d.config.Store.HoldBundles(ctx, []string{name})
	return len(found) > 0, err
}

// checkBucket keeps a node that was given another bucket from storing what no other node would find.
func (d *Depot) checkBucket(ctx context.Context) error {
	if d.checked.Load() {
		return nil
	}
	names, err := d.config.Store.SomeObjects(ctx)
	for _, name := range names {
		if _, err = d.bucket.Size(ctx, name); err == nil {
			d.checked.Store(true)
			break
		} else if !errors.Is(err, fs.ErrNotExist) {
			return d.bucket.Unreachable(err)
		}
		err = errdefs.New(errdefs.Unavailable, "this node's --bucket lacks what the fleet has stored; give all nodes the same")
	}
	return err
}

// put stores a bundle's files, and then the bundle.
func (d *Depot) put(ctx context.Context, project string, b Bundle, members []string, open func(member string) (*os.File, error)) error {
	if err := cmp.Or(d.checkBucket(ctx), d.keys.Load(ctx)); err != nil { // Another node may have made the project's key.
		return err
	}
	k, err := d.keys.Current(ctx, project)
	if err != nil {
		return err
	}
	if err = d.putUnder(ctx, k, b, members, open); errors.Is(err, ErrCollected) {
		d.mu.Lock()
		clear(d.sent)
		d.mu.Unlock()
		err = d.putUnder(ctx, k, b, members, open)
	}
	return err
}

func (d *Depot) putUnder(ctx context.Context, k *chunkstore.Key, b Bundle, members []string, open func(string) (*os.File, error)) error {
	all, objects := make(chunkstore.Contents, len(members)), make(map[string]int64)
	group, sending := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i, name := range members {
		group.Go(func() error {
			file, err := open(name)
			if err != nil {
				return err
			}
			defer file.Close()
			all[i].Name = name
			all[i].Chunks, err = d.send(sending, k, file)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, m := range all {
		for _, c := range m.Chunks {
			objects[chunkstore.ObjectName(k.ID, c.ID)] = c.Bytes
		}
	}
	b.KeyID, b.Contents, b.Bytes, b.Details.Version = k.ID, all.Encode(), all.StoredBytes(), b.Details.version()
	return d.config.Store.PutBundle(ctx, b, objects)
}

func identify(k *chunkstore.Key, file *os.File) (sentFile, error) {
	info, err := file.Stat()
	if err != nil {
		return sentFile{}, err
	}
	return sentFile{k.ID, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime()}, nil
}

func (d *Depot) noteSent(id sentFile, chunks []*chunkstore.Chunk) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.sent) > 2000 {
		clear(d.sent)
	}
	d.sent[id] = chunks
}

func (d *Depot) send(ctx context.Context, k *chunkstore.Key, file *os.File) ([]*chunkstore.Chunk, error) {
	id, err := identify(k, file)
	d.mu.Lock()
	chunks, known := d.sent[id]
	d.mu.Unlock()
	if known || err != nil {
		return chunks, err
	}
	chunks, err = chunkstore.Send(ctx, file, id.size, func(ctx context.Context, c *chunkstore.Chunk, data []byte) error { return d.putChunk(ctx, k, c, data) })
	if err == nil {
		d.noteSent(id, chunks)
	}
	return chunks, err
}

// contentBytes of a chunk's id come from its content. The rest are random, so that no object's name is used twice.
const contentBytes = 24

func (d *Depot) putChunk(ctx context.Context, k *chunkstore.Key, c *chunkstore.Chunk, data []byte) (err error) {
	c.ID = k.IDOf(data)
	_, _ = rand.Read(c.ID[contentBytes:]) // It never fails.
	name := chunkstore.ObjectName(k.ID, c.ID)
	content := name[:len(name)-2*(len(c.ID)-contentBytes)]
	if name, c.Bytes, err = d.config.Store.ReserveObject(ctx, content, name); err != nil {
		return err
	} else if _, err := hex.Decode(c.ID[contentBytes:], []byte(name[len(content):])); err != nil || c.Bytes > 0 {
		return err
	}
	sealed := k.Seal(name, data)
	c.Bytes = int64(len(sealed))
	if err := d.bucket.Put(ctx, name, sealed); err != nil {
		return d.bucket.Unreachable(err)
	}
	return nil
}

// opened is a bundle that can be read.
type opened struct {
	Bundle
	key      *chunkstore.Key
	contents chunkstore.Contents
}

// open returns nil if there is none.
func (d *Depot) open(ctx context.Context, name string) (_ *opened, err error) {
	o := new(opened)
	if o.Bundle, err = d.config.Store.Bundle(ctx, name, true); err != nil || o.Name == "" {
		return nil, err
	} else if o.Details.Version > newestDetails || o.Details.Format > snapshot.Version {
		return nil, errdefs.New(errdefs.BadSnapshot, "%s was stored by a newer Ramet than this node's", name)
	}
	if o.key, _, err = d.keys.Find(o.KeyID); err != nil {
		if err = d.keys.Load(ctx); err == nil {
			o.key, _, err = d.keys.Find(o.KeyID)
		}
	}
	if err == nil {
		o.contents, err = chunkstore.Decode(o.Contents)
	}
	return o, err
}

// Collect removes from the bucket what nothing has needed for the time of grace. One node at a time is enough.
func (d *Depot) Collect(ctx context.Context) error {
	if err := d.config.Store.CollectBundles(ctx, d.config.Grace); err != nil {
		return err
	}
	for removed := []string{}; ; {
		garbage, err := d.config.Store.Garbage(ctx, removed)
		if err != nil || len(garbage) == 0 {
			return err
		}
		var removing errgroup.Group
		removing.SetLimit(8)
		for _, name := range garbage {
			removing.Go(func() error { return d.bucket.Remove(ctx, name) })
		}
		if removed, err = garbage, removing.Wait(); err != nil {
			return err
		}
	}
}
