package overlay

import "gvisor.dev/gvisor/pkg/sentry/memmap"

// MustFetch is for memmap.MustFetch.
func (d *dentry) MustFetch(mr memmap.MappableRange) bool {
	d.dataMu.RLock()
	defer d.dataMu.RUnlock()
	return memmap.MustFetch(d.wrappedMappable, mr)
}
