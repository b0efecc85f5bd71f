package overlay

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
)

// fileCache keeps the dentries of the last regular files and symbolic links that fell out of use, as dirCache does for directories.
// It has a ring of its own, so that a walk through many files does not push the directories out.
//
// It is guarded by filesystem.renameMu, locked for writing, and is empty in a save.
type fileCache struct {
	ring [256]*dentry
	next int
	// evicting is the dentry that is leaving the ring, and must not come straight back.
	evicting *dentry
}

// largeListing is the number of entries beyond which a directory's listing is not worth keeping for the sake of a cached file.
const largeListing = 1024

// soleFile is a dentry of the disk.
type soleFile interface {
	SoleAttributes() (mode, uid, gid uint32, isSole bool)
}

// appendIfCachedFile has a cached file checked again at the end of the operation that has found it, since that operation may change it.
//
// Preconditions: filesystem.renameMu must be locked.
func appendIfCachedFile(ds *[]*dentry, d *dentry) *[]*dentry {
	if d.cacheState != cached || d.isDir() {
		return ds
	}
	return appendDentry(ds, d)
}

// cacheFileLocked reports whether an unused dentry is to stay.
func (d *dentry) cacheFileLocked(ctx context.Context) bool {
	cache := &d.fs.fileCache
	// A copy-up changes the inode's number, and a cached neighbour would keep a listing with the old one.
	if parent := d.parent.Load(); parent != nil && !d.isDir() && d.isCopiedUp() && len(d.lowerVDs) > 0 {
		parent.dirents = nil
	}
	if d.fs.dirCache.dropping || d == cache.evicting || !d.equalsNewLookupLocked() {
		return false
	}
	if d.cacheState == cached {
		return true
	}
	if _, ok := d.fs.storedUpper(); !ok || d.isBelowMovedLocked() {
		return false
	}
	if parent := d.parent.Load(); len(parent.dirents) > largeListing {
		parent.dirents = nil
	}
	oldest := cache.ring[cache.next]
	d.cacheState = cached
	cache.ring[cache.next] = d
	cache.next = (cache.next + 1) % len(cache.ring)
	cache.evictLocked(ctx, oldest)
	return true
}

// equalsNewLookupLocked reports whether an unused file has what a new look-up would give, and can change only through this dentry.
func (d *dentry) equalsNewLookupLocked() bool {
	kind := d.mode.Load() & linux.S_IFMT
	if kind != linux.S_IFREG && kind != linux.S_IFLNK {
		return false
	}
	if d.vfsd.IsDead() || d.parent.Load() == nil {
		return false
	}
	if !d.isCopiedUp() {
		return true // The image never changes.
	}
	upper, ok := d.upperVD.Dentry().Impl().(soleFile)
	if !ok || len(d.lowerVDs) > 0 || d.accessACL.Load() != nil {
		return false
	}
	mode, uid, gid, isSole := upper.SoleAttributes()
	return isSole && mode == d.mode.Load() && uid == d.uid.Load() && gid == d.gid.Load()
}

// isBelowMovedLocked reports whether d would keep the dentry of a moved directory, which has to be looked up again.
func (d *dentry) isBelowMovedLocked() bool {
	for above := d.parent.Load(); above != nil; above = above.parent.Load() {
		if above.cacheState == moved {
			return true
		}
	}
	return false
}

// evictLocked takes a dentry that has left the ring. That may be nil, in use, or already destroyed.
func (c *fileCache) evictLocked(ctx context.Context, d *dentry) {
	if d == nil {
		return
	}
	d.cacheState = notCached
	c.evicting = d
	d.checkDropLocked(ctx)
	c.evicting = nil
}

// dropLocked must come before the directories are dropped, since each file keeps its directory.
func (c *fileCache) dropLocked(ctx context.Context) {
	for i, d := range c.ring {
		c.ring[i] = nil
		c.evictLocked(ctx, d)
	}
}
