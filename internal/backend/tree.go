package backend

import (
	"context"
	"io"
	"os"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/fsdiff"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Tree implements sandbox.SnapshotStore.
func (b *SnapshotStore) Tree(ctx context.Context, saved sandbox.Snapshot) (*fsdiff.Tree, error) {
	s := saved.(*snapshot)
	if b.runtime.nameOfImage(s.image) == "" { // The server would have to parse it as root.
		return nil, errdefs.New(errdefs.Conflict, "a sandbox whose image came with an import cannot be compared")
	}
	if s.manifest == nil {
		return nil, errDamagedManifest
	}
	files, err := b.imageTree(s)
	if err != nil {
		return nil, err
	}
	if diskmeta.IsManifest(s.manifest) {
		return files, s.mountOn(files)
	}
	listed, err := b.runtime.list(ctx, s)
	if err != nil {
		return nil, err
	}
	layers, err := sourcesOf(s.layers)
	if err != nil {
		return nil, err
	}
	return files, files.Overlay(readFromStart(listed.manifest), func(offset uint64) (*fsdiff.Source, uint64) {
		i, end := listed.layerAt(offset)
		if i < 0 {
			return nil, end
		}
		return layers[i], end
	})
}

func (b *SnapshotStore) imageTree(s *snapshot) (*fsdiff.Tree, error) {
	root, err := fsdiff.NewSource(s.image)
	if err != nil {
		return nil, err
	}
	parts := b.runtime.addParts(&s.parts, s.image)
	if s.parts.err != nil {
		return nil, s.parts.err
	}
	if parts != nil {
		root.ReaderAt, err = builtin.Join(append([]*os.File{s.image}, parts...)...)
		if err != nil {
			return nil, err
		}
	}
	return fsdiff.Open(root)
}

func (s *snapshot) mountOn(files *fsdiff.Tree) error {
	disk, err := s.openDisk()
	if err != nil {
		return err
	}
	layers, err := sourcesOf(s.diskLayers())
	if err != nil {
		return err
	}
	return files.Mount(disk, layers)
}

func sourcesOf(files []*os.File) (sources []*fsdiff.Source, err error) {
	for _, file := range files {
		source, err := fsdiff.NewSource(file)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// changes returns what a snapshot has changed over its image, and the layer that has an offset or else nil. They last until it is closed.
func (b *SnapshotStore) changes(ctx context.Context, s *snapshot) (files shelf.Listing, dataAt func(offset uint64) io.ReaderAt, err error) {
	if s.manifest == nil {
		return nil, nil, errDamagedManifest
	}
	if diskmeta.IsManifest(s.manifest) {
		disk, err := s.openDisk()
		if err != nil {
			return nil, nil, err
		}
		files, err = shelf.ListDisk(disk, uint64(s.shape.DiskMiB)<<20)
		return files, disk.LayerAt, err
	}
	listed, err := b.runtime.list(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	return listTar(listed.manifest), func(offset uint64) io.ReaderAt {
		if listed.disk != nil {
			return pages.Stack{Map: listed.disk, Layers: s.layers}
		} else if i, _ := listed.layerAt(offset); i >= 0 {
			return s.layers[i]
		}
		return nil
	}, nil
}

// WriteLayer implements sandbox.SnapshotStore.
func (b *SnapshotStore) WriteLayer(ctx context.Context, saved sandbox.Snapshot, w io.Writer) error {
	files, dataAt, err := b.changes(ctx, saved.(*snapshot))
	if err != nil {
		return err
	}
	return shelf.WriteLayer(w, files, dataAt)
}

// Changes implements sandbox.SnapshotStore.
func (b *SnapshotStore) Changes(ctx context.Context, name string) (_ shelf.Listing, _ io.Closer, err error) {
	var k kept
	stored, err := b.shelf.Get(name, &k)
	if err != nil {
		return nil, nil, err
	}
	s := &snapshot{shape: k.shape()}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	s.manifest, err = stored.Open("manifest")
	if err != nil {
		return nil, nil, err
	}
	if err := s.openLayers(stored, k.Layers, true); err != nil {
		return nil, nil, err
	}
	files, _, err := b.changes(ctx, s)
	return files, s, err
}
