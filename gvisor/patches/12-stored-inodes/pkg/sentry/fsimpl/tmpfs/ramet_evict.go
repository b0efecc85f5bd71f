package tmpfs

import (
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// mostCachedDentries, of about 1 KiB each with their inodes, may be added before those that are not in use are evicted.
const mostCachedDentries = 8192

// evictIfFull is called at the start of each call that may load or add a name.
//
// Preconditions: filesystem.mu must not be locked.
func (fs *filesystem) evictIfFull() {
	if fs.storage == nil || !fs.storage.cacheIsFull() {
		return
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.storage.cacheIsFull() {
		_ = fs.evictLocked(false /* paused */) // All stays in memory, and the next save reports it.
	}
}

func (s *storage) cacheIsFull() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// An eviction visits those that it must keep, so with many of them it comes less often.
	return s.dentries > max(mostCachedDentries, s.kept)
}

// Evict writes and drops what is not in use. Tasks may run meanwhile.
func Evict(vfsfs *vfs.Filesystem) error {
	fs := vfsfs.Impl().(*filesystem)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.evictLocked(false /* paused */)
}

// WriteBack is Evict in a kernel that is paused. It also writes what is in use, so that the store has the whole file system.
func WriteBack(vfsfs *vfs.Filesystem) error {
	fs := vfsfs.Impl().(*filesystem)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.storage.zeros.release(fs)
	return fs.evictLocked(true /* paused */)
}

// Preconditions: filesystem.mu must be locked for writing.
func (fs *filesystem) evictLocked(paused bool) error {
	s := fs.storage
	s.mu.Lock()
	defer s.mu.Unlock()
	// Files are decided first and once, since a holder can let go at any moment and all names must agree.
	held := make(map[uint64]*inode)
	for ino, i := range fs.loaded {
		if i.isDir() || i.isHeld(paused) || !i.unloadLocked() {
			held[ino] = i
		}
	}
	fs.loaded = held
	s.dentries, s.kept = 0, 0
	fs.root.inode.impl.(*directory).pruneLocked()
	if paused {
		for ino, i := range fs.loaded {
			s.note(s.store.PutInode(ino, i.record()))
		}
	}
	if s.failure != nil {
		return s.failure
	}
	return s.store.Commit()
}

// isHeld reports whether something has state in the inode. Descriptors, and with them
// mappings and locks, have references, as do working directories, mounts and loaded subdirectories.
// Nothing can begin to hold an inode while filesystem.mu is locked for writing.
func (i *inode) isHeld(paused bool) bool {
	if i.refs.ReadRefs() > 1 || i.watches.Size() > 0 || !i.landlock.IsEmpty() {
		return true
	}
	socket, ok := i.impl.(*socketFile)
	if !ok || socket.ep == nil {
		return false
	}
	// Within bind(2), the file is there before the endpoint has its address.
	endpoint, ok := socket.ep.(transport.Endpoint)
	if !ok || !paused {
		return true
	}
	address, err := endpoint.GetLocalAddress()
	return err != nil || address.Addr != ""
}

// unloadLocked hands an inode that is not held to the store.
func (i *inode) unloadLocked() (unloaded bool) {
	s := i.fs.storage
	if err := s.store.PutInode(i.ino, i.record()); err != nil {
		s.note(err)
		return false
	}
	if file, ok := i.impl.(*regularFile); ok {
		for seg := file.data.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
			i.fs.mf.Park(seg.FileRange())
		}
	}
	return true
}

// pruneLocked drops the dentries of files that have been unloaded, and then each directory that is left unused.
func (dir *directory) pruneLocked() {
	var kept map[string]*dentry // A map never shrinks.
	for name, child := range dir.childMap {
		if dir.dropChildLocked(child) {
			continue
		}
		if kept == nil {
			kept = make(map[string]*dentry)
		}
		kept[name] = child
	}
	dir.childMap = kept
	dir.inode.fs.storage.kept += len(kept)
}

func (dir *directory) dropChildLocked(child *dentry) (dropped bool) {
	fs := dir.inode.fs
	if child.inode.isWhiteout() {
		child.inode.nlink.Add(^uint32(0))
		return true
	}
	subdir, ok := child.inode.impl.(*directory)
	if !ok {
		return fs.loaded[child.inode.ino] == nil
	}
	subdir.pruneLocked()
	if len(subdir.childMap) > 0 || child.inode.isHeld(false /* paused */) || !child.inode.unloadLocked() {
		return false
	}
	delete(fs.loaded, child.inode.ino)
	dir.inode.refs.DecRef(nil) // It has a name, so this is not the last.
	return true
}
