package backend

import (
	"context"
	"io"
	"os"

	"ramet/internal/backend/protocol"
	"ramet/internal/storage/diskmeta"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/hostfile"
)

// diskLayers returns those that hold files, as a manifest numbers them.
func (s *snapshot) diskLayers() (files []*os.File) {
	for i, layer := range s.layout {
		if layer.Disk {
			files = append(files, s.layers[i])
		}
	}
	return files
}

func readersOf(files []*os.File) (readers []io.ReaderAt) {
	for _, file := range files {
		readers = append(readers, file)
	}
	return readers
}

// openDisk reads a manifest of format 2.
func (s *snapshot) openDisk() (*diskmeta.Disk, error) {
	disk, err := diskmeta.OpenDisk(s.manifest, readersOf(s.diskLayers()))
	if err != nil {
		return nil, shelf.DamagedDisk(err)
	}
	return disk, nil
}

// upgrade returns the files of a gVisor snapshot of format 1 in format 2, which is all that a new sentry boots on. The caller closes it.
func (b *Runtime) upgrade(ctx context.Context, old *snapshot) (_ *snapshot, err error) {
	s, err := old.clone(true)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	disk := shelf.OldDisk{Files: listTar(old.manifest), LayerOf: make(map[uint64]int), Layers: readersOf(s.layers), MostBytes: uint64(s.shape.DiskMiB) << 20}
	for i, layer := range s.layout {
		for _, chunk := range layer.Chunks {
			disk.LayerOf[uint64(chunk)] = i
		}
		s.layout[i].Chunks = nil
	}
	var writable fileSet
	defer writable.close()
	layer := writable.add(func() (*os.File, error) { return hostfile.Nameless(b.scratchDir) })
	manifest := writable.add(memoryFile("ramet-manifest"))
	if writable.err != nil {
		return nil, writable.err
	}
	upgraded, err := shelf.Upgrade(ctx, disk, layer)
	if err != nil {
		return nil, err
	}
	if _, err := manifest.Write(upgraded.Encode()); err != nil {
		return nil, err
	}
	var kept fileSet
	_ = s.manifest.Close() // It was only read.
	s.manifest = kept.addReadOnly(manifest)
	s.layers = append(s.layers, kept.addReadOnly(layer))
	s.layout = append(s.layout, protocol.Layer{Disk: true})
	return s, kept.err
}
