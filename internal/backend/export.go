package backend

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/storage/diskmeta"
	shelf "ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Export implements sandbox.SnapshotStore.
func (b *SnapshotStore) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (_ func(io.Writer) error, err error) {
	e := exported{Details: details}
	stored, err := b.shelf.Get(name, &e.kept)
	if err != nil {
		return nil, err
	}
	if !options.WithMemory {
		e.Runtime, e.CPUFeatures = "", nil
	}
	s := &snapshot{shape: e.shape()}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if err := b.openForExport(s, stored, e.kept, !options.WithoutImage); err != nil {
		return nil, err
	}
	if s.shape.Isolation == sandbox.MicroVM && s.state == nil {
		if err := b.runtime.scrubMicroVMDisk(ctx, s); err != nil {
			return nil, err
		}
	}
	parts, err := b.liveParts(s)
	if err != nil {
		return nil, err
	}
	e.Layers = s.layout
	return func(w io.Writer) error {
		defer s.Close() //nolint:errcheck // It cannot fail.
		return b.shelf.Export(w, e, s.members(), parts)
	}, nil
}

func (b *SnapshotStore) openForExport(s *snapshot, stored *shelf.Stored, k kept, withImage bool) (err error) {
	if s.manifest, err = stored.Open("manifest"); err != nil {
		return err
	}
	if k.Runtime != "" {
		if s.state, err = stored.Open("state"); err != nil {
			return err
		}
	}
	switch {
	case k.Image == "":
		s.image, err = stored.Open(imageMember)
	case withImage:
		s.image, err = b.runtime.wholeImage(k.Image)
	}
	if err != nil {
		return err
	}
	return s.openLayers(stored, k.Layers, s.state == nil)
}

// members returns the files by their names in an export.
func (s *snapshot) members() map[string]*os.File {
	files := map[string]*os.File{"manifest": s.manifest}
	if s.state != nil {
		files["state"] = s.state
	}
	if s.image != nil {
		files[imageMember] = s.image
	}
	for i, layer := range s.layers {
		files[layerName(i)] = layer
	}
	return files
}

// liveParts returns what an export holds of each layer. The rest is deleted data, or freed memory.
func (b *SnapshotStore) liveParts(s *snapshot) (map[string][]shelf.Part, error) {
	isSentry := s.shape.Isolation != sandbox.MicroVM
	hasTree := isSentry && diskmeta.IsManifest(s.manifest)
	if s.state != nil && isSentry && !hasTree {
		return nil, nil // Only its own sentry can tell which pages a state of format 1 uses.
	}
	used, err := s.usedByFiles()
	if err != nil {
		return nil, err
	}
	if s.state != nil {
		if err := s.addUsedByState(used); err != nil {
			return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's state cannot be used: %v; export it without its memory", err)
		}
	}
	var nodes []shelf.Part
	if hasTree {
		if nodes, err = b.scrubbedNodes(s); err != nil {
			return nil, err
		}
	}
	parts := make(map[string][]shelf.Part)
	for i, layer := range s.layout {
		if layer.Disk {
			parts[layerName(i)] = partsOf(s.layers[i], used[i], nodes)
		} else {
			parts[layerName(i)] = partsOf(s.layers[i], used[i], nil)
		}
	}
	return parts, nil
}

// layerRanges has some ranges for each of a snapshot's layers, in any order.
type layerRanges [][]diskmeta.Range

func (l layerRanges) add(layer int, start, end uint64) {
	l[layer] = append(l[layer], diskmeta.Range{Start: start, End: end})
}

// usedByFiles checks the manifest, and returns what its files and their metadata use.
func (s *snapshot) usedByFiles() (layerRanges, error) {
	used := make(layerRanges, len(s.layout))
	if s.shape.Isolation == sandbox.MicroVM {
		disk, err := diskMap(s.manifest, s.layout)
		for _, run := range disk {
			used.add(run.Layer, run.Start*pages.Size, run.End*pages.Size)
		}
		return used, err
	}
	if !diskmeta.IsManifest(s.manifest) {
		return used, s.addUsedByOldFiles(used)
	}
	disk, err := s.openDisk()
	if err != nil {
		return nil, err
	}
	found, err := disk.Check(disk.Manifest, uint64(s.shape.DiskMiB)<<20)
	if err != nil {
		return nil, shelf.DamagedDisk(err)
	}
	indexes := s.indexesOf(true)
	for _, run := range found.Used {
		span, _ := disk.SpanOf(run) // Each page has been checked, and spans do not touch.
		used.add(indexes[span.Layer], run.Start, run.End)
	}
	return used, nil
}

func (s *snapshot) addUsedByOldFiles(used layerRanges) error {
	listed := listing{layout: s.layout}
	return listTar(s.manifest)(func(entry shelf.Entry) {
		for _, x := range entry.Extents {
			if layer, _ := listed.layerAt(x.Source); layer >= 0 {
				used.add(layer, x.Source, x.Source+x.Length)
			}
		}
	})
}

// indexesOf returns the places of the disk's layers, or of the memory's.
func (s *snapshot) indexesOf(disk bool) (indexes []int) {
	for i, layer := range s.layout {
		if layer.Disk == disk {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (s *snapshot) addUsedByState(used layerRanges) error {
	if s.shape.Isolation == sandbox.MicroVM {
		return s.addUsedByRAM(used)
	}
	info, err := s.state.Stat()
	if err != nil {
		return err
	}
	runs, err := protocol.ReadPagesInUse(s.state, info.Size(), len(s.layout))
	for _, run := range runs {
		used.add(int(run.Layer), run.Start, run.End)
	}
	return err
}

func (s *snapshot) addUsedByRAM(used layerRanges) error {
	state, indexes := readFromStart(s.state), s.indexesOf(false)
	if _, err := state.ReadSlice('\n'); err != nil {
		return errors.New("it has no first line")
	}
	memory, err := pages.Read(state, len(indexes))
	for _, run := range memory {
		used.add(indexes[run.Layer], run.Start*pages.Size, run.End*pages.Size)
	}
	return err
}

// scrubbedNodes returns, in order, the pages that take the place of nodes with parts of deleted names. They last until s is closed.
func (b *SnapshotStore) scrubbedNodes(s *snapshot) (nodes []shelf.Part, err error) {
	disk, err := s.openDisk()
	if err != nil {
		return nil, err
	}
	var file *os.File
	err = disk.Scrub(func(address uint64, page []byte) error {
		if file == nil {
			file = s.parts.add(func() (*os.File, error) { return hostfile.Nameless(b.runtime.scratchDir) })
		}
		if s.parts.err != nil {
			return s.parts.err
		}
		nodes = append(nodes, shelf.Part{From: file, Start: int64(address), End: int64(address) + diskmeta.PageSize})
		_, err := file.WriteAt(page, int64(address))
		return err
	})
	slices.SortFunc(nodes, func(a, b shelf.Part) int { return cmp.Compare(a.Start, b.Start) })
	return nodes, err
}

// partsOf returns some ranges of a layer in order and each page once, with those of the replacements that lie in them.
func partsOf(layer *os.File, used []diskmeta.Range, replacements []shelf.Part) (parts []shelf.Part) {
	slices.SortFunc(used, func(a, b diskmeta.Range) int { return cmp.Compare(a.Start, b.Start) })
	done := int64(0)
	add := func(part shelf.Part) {
		if part.Start < part.End {
			parts, done = append(parts, part), part.End
		}
	}
	for _, run := range used {
		start, end := max(done, int64(run.Start)), int64(run.End)
		for ; len(replacements) > 0 && replacements[0].Start < end; replacements = replacements[1:] {
			if next := replacements[0]; next.Start >= start {
				add(shelf.Part{From: layer, Start: start, End: next.Start})
				add(next)
				start = next.End
			}
		}
		add(shelf.Part{From: layer, Start: start, End: end})
	}
	return parts
}
