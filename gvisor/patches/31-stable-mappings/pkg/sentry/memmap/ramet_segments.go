package memmap

// mostUnmergedSegments is more than the parts into which the dynamic loader divides a library.
const mostUnmergedSegments = 16

// mergeIfFragmented ends the removal of a mapping. It leaves a set with few segments as it is, since the next process would split them again.
func (s *MappingSet) mergeIfFragmented(mr MappableRange) {
	seg := s.FirstSegment()
	for range mostUnmergedSegments {
		if !seg.Ok() {
			return
		}
		seg = seg.NextSegment()
	}
	s.MergeOutsideRange(mr)
}
