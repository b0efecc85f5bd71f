package archive

import (
	"context"
	"time"

	"ramet/internal/storage/chunkstore"
)

// Entry is the record of one archived snapshot.
type Entry struct {
	Snapshot string
	Project  string
	KeyID    string
	// Bytes is the size of the snapshot's objects, including those that it shares with other snapshots.
	Bytes int64
	// Contents is an encoded chunkstore.Contents.
	Contents []byte
}

// exists is false for the zero Entry, which Records returns for a snapshot that is not archived.
func (e Entry) exists() bool { return e.Snapshot != "" }

func (e *Entry) setContents(key *chunkstore.Key, contents chunkstore.Contents) {
	e.KeyID = key.ID
	e.Contents = contents.Encode()
	e.Bytes = contents.StoredBytes()
}

// Object is the record of one chunk in the object store.
type Object struct {
	Name  string
	Bytes int64
	// UnusedSince is when a collection first found that no entry needs the object. It is zero until then.
	UnusedSince time.Time
}

// Totals describe the whole archive.
type Totals struct {
	Snapshots int
	// UnderOldKeys counts the snapshots that are still to be encrypted again after a rotation.
	UnderOldKeys int
	Objects      int
	Bytes        int64
}

// Records is the archive's part of the database. Writes of keys and of entries survive a power cut.
type Records interface {
	chunkstore.KeyStore

	PutArchived(ctx context.Context, entry Entry) error
	DeleteArchived(ctx context.Context, snapshot string) error
	// Archived returns the zero Entry if the snapshot is not archived.
	Archived(ctx context.Context, snapshot string) (Entry, error)
	// AllArchived returns every entry, without its Contents.
	AllArchived(ctx context.Context) ([]Entry, error)
	// SnapshotsAtRest returns the snapshots that could be archived and are not: the named ones, and those that are
	// needed only by sandboxes which were paused before a time. With a sandbox's id, it returns only that sandbox's snapshots.
	SnapshotsAtRest(ctx context.Context, pausedBefore time.Time, sandboxID string) ([]Entry, error)

	PutObjects(ctx context.Context, objects ...Object) error
	DeleteObject(ctx context.Context, name string) error
	// Objects returns a page of objects, in the order of their names.
	Objects(ctx context.Context, after string, limit int) ([]Object, error)
	ArchiveTotals(ctx context.Context) (Totals, error)
}
