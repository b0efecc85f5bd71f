package backend

import (
	"context"

	"ramet/internal/backend/protocol"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
)

// needsUpgrade reports whether a sentry would have to boot on files of format 1, as release 0.1.0 stored them.
func (s *savedMachine) needsUpgrade() bool {
	return !s.HasMemory() && !s.isMicroVM() && s.manifest != nil && !diskmeta.IsManifest(s.manifest)
}

// upgrade returns the same files in format 2, which is all that a new sentry boots on. The caller closes the result.
func (s *savedMachine) upgrade(ctx context.Context, scratchDir string) (*savedMachine, error) {
	upgraded, err := s.clone(filesOnly)
	if err != nil {
		return nil, err
	}
	if err := upgraded.convertManifest(ctx, scratchDir); err != nil {
		upgraded.close()
		return nil, err
	}
	return upgraded, nil
}

// convertManifest writes the metadata to one more layer. The files' data stays in the old layers.
func (s *savedMachine) convertManifest(ctx context.Context, scratchDir string) error {
	old := snapshot.OldDisk{
		Files:     listTar(s.manifest),
		LayerOf:   make(map[uint64]int),
		Layers:    readersOf(s.layers),
		MostBytes: s.diskBytes(),
	}
	for i, layer := range s.layout {
		for _, chunk := range layer.Chunks {
			old.LayerOf[uint64(chunk)] = i
		}
		s.layout[i].Chunks = nil
	}
	var writable fileSet
	defer writable.close()
	layer := writable.addNameless(scratchDir)
	manifest := writable.addMemory("ramet-manifest")
	if writable.err != nil {
		return writable.err
	}
	converted, err := snapshot.Upgrade(ctx, old, layer)
	if err != nil {
		return err
	}
	if _, err := manifest.Write(converted.Encode()); err != nil {
		return err
	}
	_ = s.manifest.Close() // It was only read.
	var readOnly fileSet
	s.manifest = readOnly.addReadOnly(manifest)
	s.addLayer(protocol.Layer{Disk: true}, readOnly.addReadOnly(layer))
	return readOnly.err
}
