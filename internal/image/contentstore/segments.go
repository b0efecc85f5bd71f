package contentstore

import (
	"math"
	"slices"

	"ramet/internal/sys/errdefs"
)

// Addresses are handed out in segments, each to one writer, so that a layer's new content lies in one run.
// Freed blocks take no disk, and their addresses are used again once their whole segment is free.
const (
	segmentBlocks = 1024
	// maxSegments keeps the file of data below the 16 TiB that ext4 allows.
	maxSegments = math.MaxUint32 / segmentBlocks
)

var errNoAddresses = errdefs.New(errdefs.NoSpace, "a project's images may have up to 16 TiB of distinct content on a server; remove some")

// extent is a range of blocks in the file of data.
type extent struct{ start, end int64 }

func (e extent) blocks() int64 { return e.end - e.start }

// segments counts the blocks of each segment that a content or a writer holds.
type segments []uint16

// reserve holds the first free segments that have room for some blocks.
func (s *segments) reserve(blocks int64) (extent, error) {
	wanted := int((blocks + segmentBlocks - 1) / segmentBlocks)
	first := 0
	for index, held := range *s {
		if index-first == wanted {
			break
		}
		if held > 0 {
			first = index + 1
		}
	}
	if first+wanted > maxSegments {
		return extent{}, errNoAddresses
	}
	reserved := extent{start: int64(first) * segmentBlocks, end: int64(first+wanted) * segmentBlocks}
	s.hold(reserved)
	return reserved, nil
}

// extend holds the segments that follow an extent, if they are free, until the extent has room for some blocks.
func (s *segments) extend(e extent, blocks int64) (_ extent, isExtended bool) {
	first := int(e.end / segmentBlocks)
	end := int((e.start + blocks + segmentBlocks - 1) / segmentBlocks)
	following := (*s)[min(first, len(*s)):min(end, len(*s))]
	if end > maxSegments || slices.ContainsFunc(following, func(held uint16) bool { return held > 0 }) {
		return e, false
	}
	added := extent{start: e.end, end: int64(end) * segmentBlocks}
	s.hold(added)
	return extent{start: e.start, end: added.end}, true
}

func (s *segments) hold(e extent) {
	needed := int((e.end + segmentBlocks - 1) / segmentBlocks)
	*s = append(*s, make(segments, max(0, needed-len(*s)))...)
	eachSegment(e, func(index int, blocks uint16) { (*s)[index] += blocks })
}

func (s *segments) release(e extent) {
	eachSegment(e, func(index int, blocks uint16) { (*s)[index] -= blocks })
}

func eachSegment(e extent, visit func(index int, blocks uint16)) {
	for e.start < e.end {
		index := e.start / segmentBlocks
		end := min(e.end, (index+1)*segmentBlocks)
		visit(int(index), uint16(end-e.start))
		e.start = end
	}
}

// trim drops the free segments at the end.
func (s *segments) trim() {
	for len(*s) > 0 && (*s)[len(*s)-1] == 0 {
		*s = (*s)[:len(*s)-1]
	}
}

func (s *segments) blocks() int64 { return int64(len(*s)) * segmentBlocks }
