package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"ramet/internal/database"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/hostfile"
)

// fill fixes what the backup holds. It copies the database, and links the files that the copy names.
func (b *staging) fill(ctx context.Context, options Options) (err error) {
	b.dir, err = os.MkdirTemp(filepath.Join(b.DataDir, "scratch"), "backup-")
	if err != nil {
		return err
	}
	// Fetching the evicted images may take long, so it comes before anything is held up.
	if err := b.pinImages(ctx); err != nil {
		return err
	}
	running, removeSaves, err := b.Sandboxes.CopyRunning(ctx)
	if err != nil {
		return err
	}
	defer removeSaves()
	allowRemovals := b.Snapshots.HoldRemovals()
	defer allowRemovals()
	// Images and artifacts are linked before the records are copied, and again after, since they come and go.
	if err := b.linkImagesAndArtifacts(ctx); err != nil {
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
	if err := b.linkImagesAndArtifacts(ctx); err != nil {
		return err
	}
	named, err := database.Detach(ctx, databaseFile, options.WithKeys)
	if err != nil {
		return err
	}
	if err := b.dropUnrecordedArtifacts(named.Artifacts); err != nil {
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

// keyNames leaves out the archive's key, since a backup has what is archived in the clear.
var keyNames = []string{"api-key", "secrets-key", "acme"}

// link gives the staging directory hard links to some files and trees of the data directory.
func (b *staging) link(names ...string) error {
	for _, name := range names {
		if err := hostfile.LinkTree(filepath.Join(b.DataDir, name), filepath.Join(b.dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// pinImages leaves out the images that are only cached.
func (b *staging) pinImages(ctx context.Context) error {
	needed, _ := b.Images() // A snapshot that cannot be read needs none.
	return b.images.add(ctx, needed)
}

func (b *staging) linkImagesAndArtifacts(ctx context.Context) error {
	if err := b.pinImages(ctx); err != nil {
		return err
	}
	return b.link(append(b.images.paths(), datadir.Artifacts)...)
}

// dropUnrecordedArtifacts removes the links of the artifacts that were being written or deleted.
func (b *staging) dropUnrecordedArtifacts(recorded []artifact.Record) error {
	isRecorded := make(map[string]bool)
	for _, record := range recorded {
		isRecorded[record.ID] = true
	}
	dir := filepath.Join(b.dir, datadir.Artifacts)
	linked, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range linked {
		if isRecorded[entry.Name()] {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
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
			b.archived = append(b.archived, archivedSnapshot{name: name, files: files})
			source = filepath.Join(source, snapshot.DescriptionFile) // Any other file there is on its way in or out.
		}
		if err := b.link(source); err != nil {
			return err
		}
	}
	return nil
}
