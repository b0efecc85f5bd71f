package backend

import (
	"cmp"
	"context"
	"io"
	"os"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/fault"
	"ramet/internal/image"
	"ramet/internal/sandbox"
	shelf "ramet/internal/snapshot"
	"ramet/internal/tree"
)

// Tree implements sandbox.Backend.
func (b *Backend) Tree(ctx context.Context, saved sandbox.Snapshot) (*tree.Tree, error) {
	s := saved.(*snapshot)
	if b.nameOfImage(s.image) == "" { // The server would have to parse it as root.
		return nil, fault.New(fault.Conflict, "a sandbox whose image came with an import cannot be compared")
	}
	listed, err := b.list(ctx, s)
	if err != nil {
		return nil, err
	}
	root, err := tree.NewSource(s.image)
	if parts := b.addParts(&s.parts, s.image); err == nil && s.parts.err == nil && parts != nil {
		root.ReaderAt, err = image.Join(append([]*os.File{s.image}, parts...)...)
	}
	err = cmp.Or(err, s.parts.err)
	layers := make([]*tree.Source, len(s.layers))
	for i := 0; err == nil && i < len(layers); i++ {
		layers[i], err = tree.NewSource(s.layers[i])
	}
	if err != nil {
		return nil, err
	}
	files, err := tree.Open(root)
	if err != nil {
		return nil, err
	}
	return files, files.Overlay(readFromStart(listed.manifest), func(offset uint64) (*tree.Source, uint64) {
		i, end := listed.layerAt(offset)
		if i < 0 {
			return nil, end
		}
		return layers[i], end
	})
}

// WriteLayer implements sandbox.Backend.
func (b *Backend) WriteLayer(ctx context.Context, saved sandbox.Snapshot, w io.Writer) error {
	s := saved.(*snapshot)
	listed, err := b.list(ctx, s)
	if err != nil {
		return err
	}
	return shelf.WriteLayer(w, readFromStart(listed.manifest), func(offset uint64) io.ReaderAt {
		if listed.disk != nil {
			return pages.Stack{Map: listed.disk, Layers: s.layers}
		} else if i, _ := listed.layerAt(offset); i >= 0 {
			return s.layers[i]
		}
		return nil
	})
}

// Manifest implements sandbox.Backend.
func (b *Backend) Manifest(ctx context.Context, name string) (io.ReadSeekCloser, error) {
	var k kept
	stored, err := b.shelf.Get(name, &k)
	if err != nil {
		return nil, err
	}
	s := &snapshot{shape: k.shape()}
	defer s.Close() //nolint:errcheck // It cannot fail.
	if s.manifest, err = stored.Open("manifest"); err == nil && k.Isolation == sandbox.MicroVM {
		err = s.openLayers(stored, k.Layers, true)
	}
	if err != nil {
		return nil, err
	}
	listed, err := b.list(ctx, s)
	if err != nil {
		return nil, err
	}
	return reopen(listed.manifest, os.O_RDONLY)
}
