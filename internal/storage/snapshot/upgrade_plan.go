package snapshot

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"ramet/internal/storage/diskmeta"
)

// An upgrade first measures the old disk, and decides which of its data stays where it is, and where the added layer goes.

// segmentSize is the unit in which format 1 says which layer has an address.
const segmentSize = 1 << 30

// leastKeptInChunk is the data for which a segment stays where it is. Each save of format 1 began
// a new one, so a long life left thousands with a page each. Those are copied together.
const minKeptInSegment = 1 << 20

// mostUpgraded is what a sandbox of format 1 could hold with 32 GiB of memory.
const maxUpgradedFiles = 8 << 20

type segmentUse struct {
	diskmeta.Range
	bytes uint64
}

func (c *segmentUse) stays() bool { return c.bytes >= minKeptInSegment }

// byChunk cuts an extent at the ends of segments.
func bySegment(x Extent) (pieces []Extent) {
	for x.Length > 0 {
		length := min(x.Length, segmentSize-x.Source%segmentSize)
		pieces = append(pieces, Extent{Offset: x.Offset, Length: length, Source: x.Source})
		x = Extent{Offset: x.Offset + length, Length: x.Length - length, Source: x.Source + length}
	}
	return pieces
}

func (u *upgrade) measure(e Entry) error {
	u.entries++
	if u.entries > maxUpgradedFiles {
		return manifestError{fmt.Errorf("there are more than %d files", maxUpgradedFiles)}
	}
	u.metadataBytes += 4 * diskmeta.PageSize
	for name, value := range e.PAXRecords {
		u.metadataBytes += 4 * uint64(len(name)+len(value))
	}
	for _, x := range e.Extents {
		u.dataBytes += x.Length
		if u.dataBytes > u.MostBytes {
			return manifestError{errors.New("the disk is too small")}
		}
		for _, piece := range bySegment(x) {
			index := piece.Source / segmentSize
			if _, ok := u.LayerOf[index]; !ok {
				return manifestError{errors.New("it has data in no layer")}
			}
			if u.segments[index] == nil {
				u.segments[index] = &segmentUse{Range: diskmeta.Range{Start: piece.Source}}
			}
			use := u.segments[index]
			use.Start = min(use.Start, piece.Source)
			use.End = max(use.End, piece.Source+piece.Length)
			use.bytes += piece.Length
			u.metadataBytes += 128
		}
	}
	return nil
}

// placeLayer gives the segments that stay their spans, and finds the first gap between those that has room for the added layer.
func (u *upgrade) placeLayer() (manifest diskmeta.Manifest, place int, err error) {
	needed := u.metadataBytes + 1<<20
	for _, index := range slices.Sorted(maps.Keys(u.segments)) {
		use := u.segments[index]
		layer := u.LayerOf[index]
		last := len(manifest.Spans) - 1
		switch {
		case !use.stays():
			needed += use.bytes
		case last >= 0 && manifest.Spans[last].Layer == layer && manifest.Spans[last].End == use.Start:
			manifest.Spans[last].End = use.End
		default:
			manifest.Spans = append(manifest.Spans, diskmeta.Span{Range: use.Range, Layer: layer})
		}
	}
	start := uint64(diskmeta.PageSize)
	for place < len(manifest.Spans) && manifest.Spans[place].Start < start+needed+diskmeta.PageSize {
		start = manifest.Spans[place].End + diskmeta.PageSize
		place++
	}
	u.free = diskmeta.Range{Start: start, End: start + needed}
	if u.free.End > diskmeta.AddressSpace-segmentSize {
		return manifest, 0, DamagedDisk(errors.New("its data leaves no addresses free"))
	}
	return manifest, place, nil
}
