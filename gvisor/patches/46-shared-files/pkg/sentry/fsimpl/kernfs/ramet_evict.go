package kernfs

import (
	"slices"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
)

// InvalidateIfUnused drops a dentry whose inode says Keep, unless a descriptor, a mount, a working directory or
// a child holds it. It reports whether nothing holds the dentry. No lock may be held.
func (d *Dentry) InvalidateIfUnused(ctx context.Context) (isUnused bool) {
	if d.refs.Load() > 1 {
		return false
	}
	d.fs.mu.Lock()
	defer d.fs.processDeferredDecRefs(ctx)
	defer d.fs.mu.Unlock()
	return d.invalidateIfUnusedLocked(ctx)
}

func (d *Dentry) invalidateIfUnusedLocked(ctx context.Context) (isUnused bool) {
	refs := d.refs.Load()
	parent := d.parent.Load()
	if refs <= 0 || parent == nil {
		return refs <= 0
	}
	parent.dirMu.Lock()
	isUnused = refs == 1 && parent.children[d.name] == d
	if isUnused {
		delete(parent.children, d.name)
	}
	parent.dirMu.Unlock()
	if !isUnused {
		return false
	}
	for _, mounted := range d.fs.vfsfs.VirtualFilesystem().InvalidateDentry(ctx, &d.vfsd) {
		d.fs.deferDecRef(mounted)
	}
	d.decRefLocked(ctx)
	return true
}

// spareKeptDentries may be added before those that are not in use are evicted.
const spareKeptDentries = 4096

// keptDentries bounds the dentries of a file system whose inodes all say Keep. It is not saved.
type keptDentries struct {
	// added counts those since the last eviction, and left those that it had to leave.
	added, left atomicbitops.Int64
}

// CountKeptDentry has the dentries that are not in use evicted, once there are many. A file system calls it for each new one.
func (fs *Filesystem) CountKeptDentry() { fs.kept.added.Add(1) }

// evictKeptIfMany is called at the end of each operation, when no lock is held.
func (fs *Filesystem) evictKeptIfMany(ctx context.Context) {
	added := fs.kept.added.Load()
	if added <= max(spareKeptDentries, fs.kept.left.Load()) || !fs.kept.added.CompareAndSwap(added, 0) {
		return
	}
	fs.EvictKeptDentries(ctx)
}

// EvictKeptDentries drops each dentry that is neither in use nor watched. No lock may be held.
func (fs *Filesystem) EvictKeptDentries(ctx context.Context) {
	fs.mu.Lock()
	defer fs.processDeferredDecRefs(ctx)
	defer fs.mu.Unlock()
	all := []*Dentry{fs.root}
	for i := 0; i < len(all); i++ {
		parent := all[i]
		parent.dirMu.Lock()
		for _, child := range parent.children {
			all = append(all, child)
		}
		parent.dirMu.Unlock()
	}
	left := int64(0)
	for _, d := range slices.Backward(all) {
		if d.inode.Watches().Size() > 0 || !d.invalidateIfUnusedLocked(ctx) {
			left++
		}
	}
	fs.kept.left.Store(left)
}
