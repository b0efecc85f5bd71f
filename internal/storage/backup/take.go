package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"ramet/internal/database"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/snapshot"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Source is a running server.
type Source struct {
	DataDir   string
	Store     *database.DB
	Sandboxes *sandbox.Manager
	Snapshots *snapshot.Directory
	Volumes   *volume.Service
	Archive   *archive.Archive
	// Images returns those that snapshots and templates need.
	Images func() ([]string, bool)

	taking sync.Mutex
}

// Options say what a backup holds.
type Options struct {
	// WithKeys adds the keys, the certificates and the sandboxes' tokens.
	WithKeys bool
}

// keyNames leaves out the archive's key, since a backup has what is archived in the clear.
var keyNames = []string{"api-key", "secrets-key", "acme"}

// staging is a backup whose content is fixed.
type staging struct {
	*Source
	// dir has the records, and second names for the files that never change, which takes no time and no room.
	dir            string
	volumes        volume.Held
	archived       []archivedSnapshot
	releaseArchive func()
}

// Take fixes the records and snapshots as they are now. It returns the function
// that writes them and the volumes, which must be called.
func (s *Source) Take(ctx context.Context, options Options) (write func(io.Writer) error, err error) {
	if !s.taking.TryLock() {
		return nil, errdefs.New(errdefs.Conflict, "another backup is being taken")
	}
	b := &staging{Source: s, releaseArchive: s.Archive.Hold()}
	if err := b.fill(ctx, options); err != nil {
		return nil, errors.Join(err, b.release())
	}
	return b.write, nil
}

func (b *staging) release() error {
	defer b.taking.Unlock()
	b.releaseArchive()
	return errors.Join(b.volumes.Release(), os.RemoveAll(b.dir))
}

func (b *staging) write(to io.Writer) error {
	w, err := NewWriter(to)
	if err == nil {
		err = b.addAll(w)
	}
	if err := errors.Join(err, b.release()); err != nil {
		return err
	}
	return w.Close()
}

func (b *staging) addAll(w *Writer) error {
	if err := w.addVolumes(b.volumes); err != nil { // First, so that they are close in time to the sandboxes that use them.
		return err
	}
	if err := w.AddTree(b.dir, ""); err != nil {
		return err
	}
	return w.addArchived(b.archived)
}

func (b *staging) link(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, hostfile.LinkTree(filepath.Join(b.DataDir, name), filepath.Join(b.dir, name)))
	}
	return err
}

func (b *staging) fill(ctx context.Context, options Options) (err error) {
	if b.dir, err = os.MkdirTemp(filepath.Join(b.DataDir, "scratch"), "backup-"); err != nil {
		return err
	}
	running, release, err := b.Sandboxes.KeepRunning(ctx)
	if err != nil {
		return err
	}
	defer release()
	defer b.Snapshots.HoldRemovals()()
	// Images and artifacts are linked before the records are copied, and again after, since they come and go.
	if err := b.linkImagesAndArtifacts(); err != nil {
		return err
	}
	databaseFile := filepath.Join(b.dir, datadir.DatabaseFile)
	var snapshots []string
	b.volumes, err = b.Volumes.Hold(func() (err error) {
		snapshots, err = b.Store.CopyTo(ctx, databaseFile, running)
		return err
	})
	if err != nil {
		return err
	}
	if err := b.linkImagesAndArtifacts(); err != nil {
		return err
	}
	named, err := database.Detach(ctx, databaseFile, options.WithKeys)
	if err != nil {
		return err
	}
	if err := b.keepOnly(named.Artifacts); err != nil {
		return err
	}
	if err := b.linkSnapshots(snapshots, named.Archived); err != nil {
		return err
	}
	if options.WithKeys {
		return b.link(append([]string{"runtimes"}, keyNames...)...)
	}
	return b.link("runtimes")
}

func (b *staging) linkImagesAndArtifacts() error {
	files, err := b.imageFiles()
	if err != nil {
		return err
	}
	return b.link(append(files, datadir.Artifacts)...)
}

// keepOnly drops the artifacts that were being written or deleted.
func (b *staging) keepOnly(artifacts []artifact.Record) error {
	isNamed := make(map[string]bool)
	for _, each := range artifacts {
		isNamed[each.ID] = true
	}
	dir := filepath.Join(b.dir, datadir.Artifacts)
	linked, err := os.ReadDir(dir)
	for _, entry := range linked {
		if !isNamed[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func (b *staging) linkSnapshots(names []string, archived []archive.Entry) error {
	entries := make(map[string]archive.Entry)
	for _, entry := range archived {
		entries[entry.Snapshot] = entry
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
		source := filepath.Join(datadir.Snapshots, name)
		if entry, isArchived := entries[name]; isArchived {
			files, err := b.Archive.ArchivedFiles(entry)
			if err != nil {
				return fmt.Errorf("the archived snapshot %s: %w", name, err)
			}
			b.archived = append(b.archived, archivedSnapshot{name, files})
			source = filepath.Join(source, "snapshot.json") // Any other file there is on its way in or out.
		}
		if err := b.link(source); err != nil {
			return err
		}
	}
	return nil
}

// imageFiles leaves out the images that are only cached.
func (s *Source) imageFiles() (files []string, err error) {
	images, _ := s.Images() // A snapshot that cannot be read needs none.
	slices.Sort(images)
	for _, name := range slices.DeleteFunc(slices.Compact(images), func(name string) bool { return name == "" }) {
		parts, err := builtin.PartsOf(filepath.Join(s.DataDir, "images", name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("image %s: %w", name, err)
		}
		own := append(parts.Files(name), name, strings.TrimSuffix(name, builtin.Extension)+builtin.PartsExtension)
		for _, layer := range parts.Layers {
			own = append(own, layer+builtin.IndexExtension)
		}
		for _, file := range own {
			files = append(files, filepath.Join("images", file))
		}
	}
	return files, nil
}
