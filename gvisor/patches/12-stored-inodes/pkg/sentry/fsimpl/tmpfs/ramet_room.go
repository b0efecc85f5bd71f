package tmpfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

const (
	// storeBytesPerInode is the store's share of the host's disk. A usual file takes a quarter of it.
	storeBytesPerInode = 1 << 10
	// memoryPerEntry bounds a directory, since the overlay holds all its names while one is read.
	memoryPerEntry = 512
)

// storeHasRoom keeps links and attributes, which no other limit counts, from filling the
// host's disk. The caller is about to add some bytes of attributes, which then count towards an eviction.
func (fs *filesystem) storeHasRoom(xattrBytes int) bool {
	s := fs.storage
	if s == nil {
		return true
	}
	const usualBytes = storeBytesPerInode / 4
	if fs.mf.AskGuard(uint64(usualBytes+xattrBytes)) != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dentries += xattrBytes >> 10
	if s.store.Bytes() > fs.maxInodes*storeBytesPerInode {
		_ = s.store.Commit() // It frees the room of what has been removed. If it fails, the store stays full.
	}
	return s.store.Bytes() <= fs.maxInodes*storeBytesPerInode
}

// hasRoomForName takes nil for no directory.
func (dir *directory) hasRoomForName() bool {
	if dir == nil || dir.inode.fs.storage == nil {
		return true
	}
	return uint64(dir.numChildren.Load()) < totalHostMem/memoryPerEntry && dir.inode.fs.storeHasRoom(0)
}

func aclBytes(acl *vfs.PosixACL) int {
	const entrySize = 8
	if acl == nil {
		return 0
	}
	return entrySize * (len(acl.Users) + len(acl.Groups))
}

// checkXattrRoom also bounds one inode's record.
func (i *inode) checkXattrRoom(opts *vfs.SetXattrOptions) error {
	const mostBytes, leastCounted = 1 << 20, 256
	// The overlay cannot cope if it fails to mark a directory.
	if i.fs.storage == nil || opts.Name == linux.XATTR_TRUSTED_PREFIX+"overlay.opaque" {
		return nil
	}
	total := len(opts.Name) + len(opts.Value)
	for name, value := range i.xattrs.RawXattrs() {
		if name != opts.Name {
			total += max(len(name)+len(value), leastCounted)
		}
	}
	if total > mostBytes || !i.fs.storeHasRoom(len(opts.Value)) {
		return linuxerr.ENOSPC
	}
	return nil
}
