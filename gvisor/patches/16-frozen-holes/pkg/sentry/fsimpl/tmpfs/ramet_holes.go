package tmpfs

import "gvisor.dev/gvisor/pkg/sentry/memmap"

// unshareHolesLocked copies the frozen pages that are about to be translated, if they have a hole.
// A translation has each segment that lies in required, as far as that goes in within.
func (rf *regularFile) unshareHolesLocked(required, within memmap.MappableRange, memCgID uint32) error {
	for offset := required.Start; offset < required.End; {
		seg := rf.data.FindSegment(offset)
		if !seg.Ok() {
			return nil
		}
		part := seg.Range().Intersect(within)
		offset = seg.End()
		if !rf.inode.fs.mf.HasFrozenHole(seg.FileRangeOf(part)) {
			continue
		}
		if err := rf.unshareLocked(part, memCgID); err != nil {
			return err
		}
		offset = part.End
	}
	return nil
}
