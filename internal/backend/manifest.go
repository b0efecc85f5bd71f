package backend

import (
	"context"
	"os"
	"slices"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// The member "manifest" of a snapshot is one of three things:
//
//   - A present sentry writes format 2, the root of a tree that package diskmeta reads.
//   - A sentry of release 0.1.0 writes format 1, a tar file that lists all changed files.
//   - A vmm writes the map of its disk's blocks. A helper makes a manifest of format 1 from that disk.

var errDamagedManifest = errdefs.New(errdefs.BadSnapshot, "the snapshot's manifest is damaged")

// tarManifest is a manifest of format 1, with the way from its extents to the layers.
type tarManifest struct {
	file *os.File
	// layout is set for a sentry's disk, and diskMap for a microVM's.
	layout  []protocol.Layer
	diskMap pages.Map
}

// layerAt returns the index of the layer that has an offset, and the offset at which that may change.
// With a negative index the data is zeros up to end, or is missing if end is 0.
func (m tarManifest) layerAt(offset uint64) (index int, end uint64) {
	if m.diskMap != nil {
		run := m.diskMap.At(offset / pages.Size)
		return run.Layer, run.End * pages.Size
	}
	index = slices.IndexFunc(m.layout, func(layer protocol.Layer) bool { return layer.Disk && layer.Has(offset) })
	if index < 0 {
		return index, 0
	}
	// A sentry of format 1 left the last page of each run of chunks empty, so no extent lies in two layers.
	return index, 1 << 63
}

// openTarManifest is for a snapshot that is not of format 2. The result lasts until the snapshot is closed.
func (s *SnapshotStore) openTarManifest(ctx context.Context, saved *savedMachine) (tarManifest, error) {
	if !saved.isMicroVM() {
		return tarManifest{file: saved.manifest, layout: saved.layout}, nil
	}
	diskMap, err := saved.readDiskMap()
	if err != nil {
		return tarManifest{}, err
	}
	file := saved.extra.addNameless(s.scratchDir)
	if saved.extra.err != nil {
		return tarManifest{}, saved.extra.err
	}
	if err := s.runtime.listDisk(ctx, saved, file); err != nil {
		return tarManifest{}, err
	}
	return tarManifest{file: file, diskMap: diskMap}, nil
}

// readDiskMap reads a microVM's manifest, and numbers the layers as the snapshot's layout does.
func (s *savedMachine) readDiskMap() (pages.Map, error) {
	_, indexes := s.layerIndexes()
	diskMap, err := pages.Read(readFromStart(s.manifest), len(indexes))
	if err != nil || len(diskMap) == 0 {
		return nil, errDamagedManifest
	}
	for i, run := range diskMap {
		diskMap[i].Layer = indexes[run.Layer]
	}
	return diskMap, nil
}

func listTar(manifest *os.File) snapshot.Listing {
	return func(visit func(snapshot.Entry)) error { return snapshot.ReadManifest(readFromStart(manifest), visit) }
}
