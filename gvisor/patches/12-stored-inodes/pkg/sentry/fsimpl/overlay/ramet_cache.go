package overlay

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// dirCache keeps the dentries of the last directories that fell out of use. Otherwise each
// call looks up every part of its path again, and a store has to load each of those.
// A cached dentry has no reference, like one that is only watched.
//
// It is guarded by filesystem.renameMu, locked for writing, and is empty in a save.
type dirCache struct {
	ring [256]*dentry
	next int
	// dropping is set while it takes no more.
	dropping bool
	// stale is set once a rename has moved a directory of the image.
	stale bool
}

type cacheState uint8

const (
	notCached cacheState = iota
	cached
	// A moved directory still has the image's below it, and would be looked up without.
	moved
)

// cacheLocked reports whether an unused dentry is to stay.
func (d *dentry) cacheLocked(ctx context.Context) bool {
	cache := &d.fs.dirCache
	if cache.dropping || d.cacheState == moved || !d.isDir() || d.vfsd.IsDead() || d.parent.Load() == nil {
		return false
	}
	if _, ok := d.fs.storedUpper(); !ok {
		return false
	}
	d.dirents = nil // It may be large.
	if d.cacheState == cached {
		return true
	}
	oldest := cache.ring[cache.next]
	d.cacheState = cached
	cache.ring[cache.next] = d
	cache.next = (cache.next + 1) % len(cache.ring)
	oldest.uncacheLocked(ctx)
	return true
}

func (d *dentry) uncacheLocked(ctx context.Context) {
	if d == nil {
		return
	}
	if d.cacheState == cached {
		d.cacheState = notCached
	}
	cache := &d.fs.dirCache
	cache.dropping = true // Neither it nor its parents may come straight back.
	d.checkDropLocked(ctx)
	cache.dropping = false
}

// beginMoveLocked reports whether a directory that is being renamed has anything to copy up.
func (d *dentry) beginMoveLocked() (onLower bool) {
	if !d.isOnLower() { // Then nothing below it is.
		return false
	}
	d.cacheState = moved
	d.fs.dirCache.stale = true
	return true
}

// dropStaleCacheLocked ends a rename. Cached directories would keep the moved ones above them.
func (fs *filesystem) dropStaleCacheLocked(ctx context.Context) {
	if fs.dirCache.stale {
		fs.dropCacheLocked(ctx)
	}
}

func (fs *filesystem) dropCacheLocked(ctx context.Context) {
	fs.fileCache.dropLocked(ctx)
	for i, d := range fs.dirCache.ring {
		fs.dirCache.ring[i] = nil
		d.uncacheLocked(ctx)
	}
	fs.dirCache.stale = false
}

// DropCache must come before a save, in a paused kernel, and before the file system is released. It leaves other kinds of file system alone.
func DropCache(ctx context.Context, vfsfs *vfs.Filesystem) {
	fs, ok := vfsfs.Impl().(*filesystem)
	if !ok {
		return
	}
	fs.renameMu.NestedLock(fs.renameLockIndex())
	defer fs.renameMu.NestedUnlock(fs.renameLockIndex())
	fs.dropCacheLocked(ctx)
}
