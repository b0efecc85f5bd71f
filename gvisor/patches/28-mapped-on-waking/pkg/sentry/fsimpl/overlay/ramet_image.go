package overlay

import "gvisor.dev/gvisor/pkg/sentry/memmap"

// IsInImage is for memmap.IsInImage.
func (d *dentry) IsInImage() bool {
	d.dataMu.RLock()
	defer d.dataMu.RUnlock()
	return memmap.IsInImage(d.wrappedMappable)
}
