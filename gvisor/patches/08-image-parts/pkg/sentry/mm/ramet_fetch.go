package mm

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
)

// mustFetch reports whether mapping a range of a vma would wait for an image's data.
func (vseg vmaIterator) mustFetch(ar hostarch.AddrRange) bool {
	mappable := vseg.ValuePtr().mappable
	return mappable != nil && memmap.MustFetch(mappable, vseg.mappableRangeOf(ar))
}
