package snapshot

import (
	"fmt"
	"slices"
	"strings"
)

// Needs is what another host must have to load a snapshot. A field is empty if the snapshot needs nothing of its kind.
type Needs struct {
	Image       string
	Runtime     string
	CPUFeatures []string
}

// A node of release 0.1.0 reads only format 1 and knows nothing of formats, yet it may be the node that places a sandbox.
// It does compare the CPU features that a snapshot needs with those of each node. So snapshots and nodes both
// list the later formats among their CPU features, as format marks.
const formatMarkPrefix = "snapshot_format_"

// WithFormatMarks returns the features, followed by a mark for each format from 2 up to newest.
func WithFormatMarks(features []string, newest int) []string {
	features = slices.Clone(features)
	for format := 2; format <= newest; format++ {
		features = append(features, fmt.Sprint(formatMarkPrefix, format))
	}
	return features
}

// WithoutFormatMarks returns only the real CPU features.
func WithoutFormatMarks(features []string) []string {
	return slices.DeleteFunc(slices.Clone(features), func(name string) bool { return strings.HasPrefix(name, formatMarkPrefix) })
}
