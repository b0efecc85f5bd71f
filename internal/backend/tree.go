package backend

import (
	"context"
	"io"
	"os"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/sandbox"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/fsdiff"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Tree implements sandbox.SnapshotStore.
func (s *SnapshotStore) Tree(ctx context.Context, source sandbox.Snapshot) (*fsdiff.Tree, error) {
	saved := source.(*savedMachine)
	if s.images.nameOf(saved.image) == "" {
		// The server would have to parse an untrusted image as root.
		return nil, errdefs.New(errdefs.Conflict, "a sandbox whose image came with an import cannot be compared")
	}
	if saved.manifest == nil {
		return nil, errDamagedManifest
	}
	tree, err := s.imageTree(saved)
	if err != nil {
		return nil, err
	}
	if diskmeta.IsManifest(saved.manifest) {
		err = mountDisk(tree, saved)
	} else {
		err = s.overlayTarManifest(ctx, tree, saved)
	}
	if err != nil {
		return nil, err
	}
	return tree, nil
}

func (s *SnapshotStore) imageTree(saved *savedMachine) (*fsdiff.Tree, error) {
	root, err := fsdiff.NewSource(saved.image)
	if err != nil {
		return nil, err
	}
	parts := s.images.addParts(&saved.extra, saved.image, asStored)
	if saved.extra.err != nil {
		return nil, saved.extra.err
	}
	if len(parts.Files) > 0 {
		joined, err := parts.After(saved.image)
		if err != nil {
			return nil, err
		}
		root.ReaderAt = s.images.explaining(joined, parts.Image)
	}
	return fsdiff.Open(root)
}

func mountDisk(tree *fsdiff.Tree, saved *savedMachine) error {
	disk, err := saved.openDisk()
	if err != nil {
		return err
	}
	layers, err := sourcesOf(saved.diskLayers())
	if err != nil {
		return err
	}
	return tree.Mount(disk, layers)
}

func (s *SnapshotStore) overlayTarManifest(ctx context.Context, tree *fsdiff.Tree, saved *savedMachine) error {
	manifest, err := s.openTarManifest(ctx, saved)
	if err != nil {
		return err
	}
	layers, err := sourcesOf(saved.layers)
	if err != nil {
		return err
	}
	return tree.Overlay(readFromStart(manifest.file), func(offset uint64) (*fsdiff.Source, uint64) {
		index, end := manifest.layerAt(offset)
		if index < 0 {
			return nil, end
		}
		return layers[index], end
	})
}

func sourcesOf(files []*os.File) ([]*fsdiff.Source, error) {
	var sources []*fsdiff.Source
	for _, file := range files {
		source, err := fsdiff.NewSource(file)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// changeSet is what a snapshot has changed over its image. It can be read until the snapshot is closed.
type changeSet struct {
	files snapshot.Listing
	// dataAt returns the layer that has an offset, or nil.
	dataAt func(offset uint64) io.ReaderAt
}

func (s *SnapshotStore) changesOf(ctx context.Context, saved *savedMachine) (changeSet, error) {
	if saved.manifest == nil {
		return changeSet{}, errDamagedManifest
	}
	if diskmeta.IsManifest(saved.manifest) {
		disk, err := saved.openDisk()
		if err != nil {
			return changeSet{}, err
		}
		files, err := snapshot.ListDisk(disk, saved.diskBytes())
		return changeSet{files: files, dataAt: disk.LayerAt}, err
	}
	manifest, err := s.openTarManifest(ctx, saved)
	if err != nil {
		return changeSet{}, err
	}
	dataAt := func(offset uint64) io.ReaderAt {
		if manifest.diskMap != nil {
			return pages.Stack{Map: manifest.diskMap, Layers: saved.layers}
		}
		index, _ := manifest.layerAt(offset)
		if index < 0 {
			return nil
		}
		return saved.layers[index]
	}
	return changeSet{files: listTar(manifest.file), dataAt: dataAt}, nil
}

// ImageOf implements sandbox.SnapshotStore.
func (s *SnapshotStore) ImageOf(source sandbox.Snapshot) string {
	return s.images.nameOf(source.(*savedMachine).image)
}

// WriteLayer implements sandbox.SnapshotStore.
func (s *SnapshotStore) WriteLayer(ctx context.Context, source sandbox.Snapshot, w io.Writer) error {
	changes, err := s.changesOf(ctx, source.(*savedMachine))
	if err != nil {
		return err
	}
	return snapshot.WriteLayer(w, changes.files, changes.dataAt)
}

// Changes implements sandbox.SnapshotStore.
func (s *SnapshotStore) Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error) {
	var d description
	stored, err := s.dir.Get(name, &d)
	if err != nil {
		return nil, nil, err
	}
	d.dropMemory()
	saved := &savedMachine{resources: d.resources()}
	if err := saved.openWithoutImage(stored, d); err != nil {
		saved.close()
		return nil, nil, err
	}
	changes, err := s.changesOf(ctx, saved)
	if err != nil {
		saved.close()
		return nil, nil, err
	}
	return changes.files, saved, nil
}
