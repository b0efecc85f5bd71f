package tmpfs

import (
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sync"
)

const (
	zeroPagesBytes = 2 << 20
	// zerosEnd bounds the translations of one mapping, since no quota pays for those of holes.
	zerosEnd = 64 << 30
)

// zeroPages are pages of a disk that are never written, and that are mapped in place of any hole. Like frozen pages,
// they are mapped only while nothing can write to the file. They are released before each save, and so never frozen.
type zeroPages struct {
	mu sync.Mutex
	// pages is empty until they are needed.
	pages memmap.FileRange
}

func (z *zeroPages) offset(fs *filesystem) (uint64, error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.pages.Length() > 0 {
		return z.pages.Start, nil
	}
	pages, err := fs.mf.Allocate(zeroPagesBytes, pgalloc.AllocOpts{Kind: fs.usage, CopyOnWrite: true})
	if err != nil {
		return 0, err
	}
	z.pages = pages
	return pages.Start, nil
}

// release needs a kernel that is paused, since a translation has no reference until its caller takes one.
func (z *zeroPages) release(fs *filesystem) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.pages.Length() > 0 {
		fs.mf.DecRef(z.pages)
		z.pages = memmap.FileRange{}
	}
}

// mapsZerosLocked reports whether a range has a hole that can be mapped without being filled.
func (rf *regularFile) mapsZerosLocked(required memmap.MappableRange, at hostarch.AccessType) bool {
	if rf.inode.fs.storage == nil || required.End > zerosEnd {
		return false
	}
	if at.Write || rf.frozen.writing || atomic.LoadUint64(&rf.writableMappingPages) > 0 {
		return false
	}
	return rf.data.SpanRange(required) < required.Length()
}

// translateWithZerosLocked is Translate for a range that mapsZerosLocked has accepted.
func (rf *regularFile) translateWithZerosLocked(required, optional memmap.MappableRange, memCgID uint32) ([]memmap.Translation, error) {
	fs := rf.inode.fs
	zeros, err := fs.storage.zeros.offset(fs)
	if err != nil {
		return nil, &memmap.BusError{Err: err}
	}
	within := maxOptionalRange(required, optional, zeroPagesBytes)
	if err := rf.unshareHolesLocked(required, within, memCgID); err != nil {
		return nil, &memmap.BusError{Err: err}
	}
	rf.frozen.mapped = true
	var all []memmap.Translation
	for start := required.Start; start < required.End; {
		next := memmap.Translation{File: fs.mf, Offset: zeros, Perms: hostarch.ReadExecute}
		rest := memmap.MappableRange{Start: start, End: within.End}
		if seg, gap := rf.data.Find(start); seg.Ok() {
			next.Source = seg.Range().Intersect(rest)
			next.Offset = seg.FileRangeOf(next.Source).Start
		} else {
			rest.End = min(rest.End, start+zeroPagesBytes)
			next.Source = gap.Range().Intersect(rest)
		}
		all = append(all, next)
		start = next.Source.End
	}
	return all, nil
}
