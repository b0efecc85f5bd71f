package gvisor

import (
	"bufio"
	"io"
	"os"

	"ramet/internal/fault"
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
	image, err := tree.NewSource(s.image)
	layers := make([]*tree.Source, len(s.layers))
	for i := 0; err == nil && i < len(layers); i++ {
		layers[i], err = tree.NewSource(s.layers[i])
	}
	if err != nil {
		return nil, err
	}
	files, err := tree.Open(image)
	if err != nil {
		return nil, err
	}
	return files, files.Overlay(readFromStart(s.manifest), func(offset uint64) *tree.Source {
		for i, layer := range s.layout {
			if layer.Disk && layer.Has(offset) {
				return layers[i]
			}
		}
		return nil
	})
}

func readFromStart(file *os.File) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(file, 0, 1<<62), 64<<10)
}
