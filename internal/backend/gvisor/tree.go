package gvisor

import (
	"bufio"
	"cmp"
	"io"
	"os"

	"ramet/internal/fault"
	"ramet/internal/image"
	"ramet/internal/sandbox"
	"ramet/internal/tree"
)

// Tree implements sandbox.Backend.
func (b *Backend) Tree(saved sandbox.Snapshot) (*tree.Tree, error) {
	s := saved.(*snapshot)
	if b.nameOfImage(s.image) == "" { // The server would have to parse it as root.
		return nil, fault.New(fault.Conflict, "a sandbox whose image came with an import cannot be compared")
	}
	if s.manifest == nil {
		return nil, errDamagedManifest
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
	return files, files.Overlay(readFromStart(s.manifest), func(offset uint64) *tree.Source {
		if i := s.diskLayerAt(offset); i >= 0 {
			return layers[i]
		}
		return nil
	})
}

func readFromStart(file *os.File) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 64<<10)
}
