package backend

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"ramet/internal/backend/microvm/pages"
	"ramet/internal/backend/protocol"
	"ramet/internal/storage/diskmeta"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// liveParts returns what an export holds of each layer, by member. The rest is deleted data, or freed memory.
// A nil result stands for all of every layer.
func (s *savedMachine) liveParts(scratchDir string) (map[string][]snapshot.Part, error) {
	isFormat2 := !s.isMicroVM() && diskmeta.IsManifest(s.manifest)
	if s.HasMemory() && !s.isMicroVM() && !isFormat2 {
		return nil, nil // Only its own sentry can tell which pages a state of format 1 uses.
	}
	used, err := s.usedByFiles()
	if err != nil {
		return nil, err
	}
	if s.HasMemory() {
		if err := s.addUsedByState(used); err != nil {
			return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's state cannot be used: %v; export it without its memory", err)
		}
	}
	var scrubbed []snapshot.Part
	if isFormat2 {
		scrubbed, err = s.scrubbedNodes(scratchDir)
		if err != nil {
			return nil, err
		}
	}
	parts := make(map[string][]snapshot.Part)
	for i, layer := range s.layout {
		var replacements []snapshot.Part
		if layer.Disk {
			replacements = scrubbed
		}
		parts[layerMember(i)] = partsOf(s.layers[i], used[i], replacements)
	}
	return parts, nil
}

// layerRanges has some ranges for each of a snapshot's layers. The ranges are in any order, and may overlap.
type layerRanges [][]diskmeta.Range

func (l layerRanges) add(layer int, start, end uint64) {
	l[layer] = append(l[layer], diskmeta.Range{Start: start, End: end})
}

// usedByFiles checks the manifest, and returns what its files and their metadata use.
func (s *savedMachine) usedByFiles() (layerRanges, error) {
	used := make(layerRanges, len(s.layout))
	var err error
	switch {
	case s.isMicroVM():
		err = s.addUsedByMicroVMDisk(used)
	case diskmeta.IsManifest(s.manifest):
		err = s.addUsedByFormat2(used)
	default:
		err = s.addUsedByFormat1(used)
	}
	return used, err
}

func (s *savedMachine) addUsedByMicroVMDisk(used layerRanges) error {
	disk, err := s.readDiskMap()
	if err != nil {
		return err
	}
	for _, run := range disk {
		used.add(run.Layer, run.Start*pages.Size, run.End*pages.Size)
	}
	return nil
}

func (s *savedMachine) addUsedByFormat2(used layerRanges) error {
	disk, err := s.openDisk()
	if err != nil {
		return err
	}
	found, err := disk.Check(disk.Manifest, s.diskBytes())
	if err != nil {
		return snapshot.DamagedDisk(err)
	}
	_, indexes := s.layerIndexes()
	for _, run := range found.Used {
		span, _ := disk.SpanOf(run) // Each page has been checked, and spans do not touch.
		used.add(indexes[span.Layer], run.Start, run.End)
	}
	return nil
}

func (s *savedMachine) addUsedByFormat1(used layerRanges) error {
	manifest := tarManifest{file: s.manifest, layout: s.layout}
	list := listTar(s.manifest)
	return list(func(entry snapshot.Entry) {
		for _, extent := range entry.Extents {
			if layer, _ := manifest.layerAt(extent.Source); layer >= 0 {
				used.add(layer, extent.Source, extent.Source+extent.Length)
			}
		}
	})
}

func (s *savedMachine) addUsedByState(used layerRanges) error {
	if s.isMicroVM() {
		return s.addUsedByMicroVMMemory(used)
	}
	info, err := s.state.Stat()
	if err != nil {
		return err
	}
	runs, err := protocol.ReadPagesInUse(s.state, info.Size(), len(s.layout))
	if err != nil {
		return err
	}
	for _, run := range runs {
		used.add(int(run.Layer), run.Start, run.End)
	}
	return nil
}

func (s *savedMachine) addUsedByMicroVMMemory(used layerRanges) error {
	state := readFromStart(s.state)
	if _, err := state.ReadSlice('\n'); err != nil {
		return errors.New("it has no first line")
	}
	indexes, _ := s.layerIndexes()
	memory, err := pages.Read(state, len(indexes))
	if err != nil {
		return err
	}
	for _, run := range memory {
		used.add(indexes[run.Layer], run.Start*pages.Size, run.End*pages.Size)
	}
	return nil
}

// scrubbedNodes returns, in order, clean copies of those nodes of the disk's tree that hold parts of deleted names.
// The copies last until the snapshot is closed.
func (s *savedMachine) scrubbedNodes(scratchDir string) ([]snapshot.Part, error) {
	disk, err := s.openDisk()
	if err != nil {
		return nil, err
	}
	var nodes []snapshot.Part
	var copies *os.File
	err = disk.Scrub(func(address uint64, page []byte) error {
		if copies == nil {
			copies = s.extra.addNameless(scratchDir)
		}
		if s.extra.err != nil {
			return s.extra.err
		}
		start := int64(address)
		nodes = append(nodes, snapshot.Part{From: copies, Start: start, End: start + diskmeta.PageSize})
		_, err := copies.WriteAt(page, start)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(nodes, func(a, b snapshot.Part) int { return cmp.Compare(a.Start, b.Start) })
	return nodes, nil
}

// partsOf returns the used ranges of a layer in order, with each page once.
// A replacement that lies in a used range takes the place of the layer's own page.
func partsOf(layer *os.File, used []diskmeta.Range, replacements []snapshot.Part) []snapshot.Part {
	slices.SortFunc(used, func(a, b diskmeta.Range) int { return cmp.Compare(a.Start, b.Start) })
	var parts []snapshot.Part
	var covered int64
	add := func(part snapshot.Part) {
		if part.Start < part.End {
			parts = append(parts, part)
			covered = part.End
		}
	}
	for _, run := range used {
		start := max(covered, int64(run.Start))
		end := int64(run.End)
		for len(replacements) > 0 && replacements[0].Start < end {
			next := replacements[0]
			replacements = replacements[1:]
			if next.Start < start {
				continue
			}
			add(snapshot.Part{From: layer, Start: start, End: next.Start})
			add(next)
			start = next.End
		}
		add(snapshot.Part{From: layer, Start: start, End: end})
	}
	return parts
}
