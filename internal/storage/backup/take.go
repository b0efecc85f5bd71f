package backup

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/snapshot"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

// Source is the parts of a running server that a backup is taken from.
type Source struct {
	DataDir    string
	Store      *database.DB
	Sandboxes  Sandboxes
	Snapshots  *snapshot.Directory
	Volumes    *volume.Service
	Archive    *archive.Archive
	ImageCache *imagecache.Cache
	// Images returns the images that snapshots and templates need, and whether that list is complete.
	Images func() ([]string, bool)

	// taking is held from Take until the backup has been written.
	taking sync.Mutex
}

// Options say what a backup holds.
type Options struct {
	// WithKeys adds the keys, the certificates and the sandboxes' tokens.
	WithKeys bool
}

// staging is a backup whose content is fixed.
type staging struct {
	*Source
	// dir has the records, and second names for the files that never change, which takes no time and no room.
	dir            string
	volumes        volume.Held
	images         *stagedImages
	archived       []archivedSnapshot
	releaseArchive func()
}

// Take fixes the records and snapshots as they are now. It returns the function
// that writes them and the volumes, which must be called.
func (s *Source) Take(ctx context.Context, options Options) (write func(io.Writer) error, err error) {
	if !s.taking.TryLock() {
		return nil, errdefs.New(errdefs.Conflict, "another backup is being taken")
	}
	b := &staging{Source: s, images: newStagedImages(s.ImageCache), releaseArchive: s.Archive.Hold()}
	if err := b.fill(ctx, options); err != nil {
		return nil, errors.Join(err, b.release())
	}
	return func(to io.Writer) error { return b.write(ctx, to) }, nil
}

func (b *staging) release() error {
	defer b.taking.Unlock()
	b.releaseArchive()
	b.images.pins.Close()
	volumesErr := b.volumes.Release()
	return errors.Join(volumesErr, os.RemoveAll(b.dir))
}

// write marks the backup as whole only after the release, so that no error can follow that mark.
func (b *staging) write(ctx context.Context, to io.Writer) error {
	w, err := NewWriter(to)
	if err != nil {
		return errors.Join(err, b.release())
	}
	if err := b.addAll(ctx, w); err != nil {
		return errors.Join(err, b.release())
	}
	if err := b.release(); err != nil {
		return err
	}
	return w.Close()
}

func (b *staging) addAll(ctx context.Context, w *Writer) error {
	if err := w.addVolumes(b.volumes); err != nil { // First, so that they are close in time to the sandboxes that use them.
		return err
	}
	if err := w.AddTree(b.dir, ""); err != nil {
		return err
	}
	if err := w.addMappedLayers(ctx, b.images); err != nil {
		return err
	}
	return w.addArchived(b.archived)
}

// Sandboxes is what a backup needs of the sandboxes' life cycle.
type Sandboxes interface {
	// CopyRunning stores a snapshot of each running sandbox, which goes on running. release removes those snapshots.
	CopyRunning(ctx context.Context) (copies []sandbox.BackupCopy, release func(), err error)
}
