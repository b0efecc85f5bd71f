package sharedstore

import (
	"context"
	"time"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// A manifest's name begins with the prefix of its kind.
const (
	snapshotPrefix = "snapshots/"
	runtimePrefix  = "runtimes/"
	imagePrefix    = "images/"
	artifactPrefix = "artifacts/"
)

// Manifest is the chunk manifest of one thing in the bucket.
type Manifest struct {
	Name  string
	KeyID string
	// Bytes is the size of the manifest's objects, including those that it shares with other manifests.
	Bytes int64
	// Contents is an encoded chunkstore.Contents.
	Contents []byte
	Details  Details
	// Needs are the names of the manifests that must stay for as long as this one does.
	Needs []string
}

// exists is false for the zero Manifest, which Records returns for an unknown name.
func (m Manifest) exists() bool { return m.Name != "" }

// Details are the facts about a stored thing that its chunks do not give. They are stored as JSON.
type Details struct {
	Version int `json:"version"`
	// Size is the length of a single file. The lengths of a snapshot's files are in its Description.
	Size        int64    `json:"size,omitempty"`
	Description []byte   `json:"description,omitempty"`
	CPUFeatures []string `json:"cpu_features,omitempty"`
	// Format is a snapshot's format, or zero for format 1.
	Format int `json:"format,omitempty"`
	// Prefetch lists what the starts of an image have read. It is the only detail that changes.
	Prefetch []byte `json:"prefetch,omitempty"`
}

const newestDetailsVersion = 2

// oldestVersion returns 2 only for details that have a Format. A node that knows nothing of formats
// then refuses the manifest before it downloads any of it.
func (d Details) oldestVersion() int {
	if d.Format == 0 {
		return 1
	}
	return newestDetailsVersion
}

// ErrCollected says that an object or a manifest which a new manifest needs was collected during the upload.
var ErrCollected = errdefs.New(errdefs.Unavailable, "a part of it was removed from the bucket while it was being stored; try again")

// Records is the shared store's part of the database. A write that has returned survives a power cut.
type Records interface {
	chunkstore.KeyStore

	// ReserveObject returns the name of the object that holds some content, which is proposed if no object does yet.
	// bytes is zero unless that object is known to be whole.
	ReserveObject(ctx context.Context, content, proposed string) (name string, bytes int64, err error)
	// PutManifest records a manifest and the sizes of its objects. It changes nothing if a manifest has the name already,
	// and returns ErrCollected if something that the manifest needs is gone.
	PutManifest(ctx context.Context, manifest Manifest, objects map[string]int64) error
	// Manifest returns the zero Manifest if none has the name.
	Manifest(ctx context.Context, name string, withContents bool) (Manifest, error)
	// SetDetails replaces the details of a manifest, if there is one with the name. A power cut may undo it.
	SetDetails(ctx context.Context, name string, details Details) error
	// FindManifests returns those of the names that have a manifest.
	FindManifests(ctx context.Context, names []string) ([]string, error)
	// HoldManifests is FindManifests, and also starts the grace period of those manifests again.
	HoldManifests(ctx context.Context, names []string) ([]string, error)
	// SomeObjects returns the names of a few objects that manifests list, if there are any.
	SomeObjects(ctx context.Context) ([]string, error)

	// CollectManifests deletes the manifests that no record has needed for the grace period, and marks unused objects as garbage.
	CollectManifests(ctx context.Context, grace time.Duration) error
	// Garbage forgets the objects that have been removed from the bucket, and returns the next ones to remove.
	Garbage(ctx context.Context, removed []string) ([]string, error)
}

// SnapshotRecords is what Snapshots needs of a fleet's database besides the Records.
type SnapshotRecords interface {
	// ManifestBytes returns the size of the objects of some manifests, each counted once.
	ManifestBytes(ctx context.Context, names []string) (int64, error)
	// NewestFormat returns the highest Format in the details of some manifests.
	NewestFormat(ctx context.Context, names []string) (int, error)
	// SnapshotsInUse returns, for the empty project, every snapshot that this node may have to keep.
	SnapshotsInUse(ctx context.Context, project string) ([]string, error)
}
