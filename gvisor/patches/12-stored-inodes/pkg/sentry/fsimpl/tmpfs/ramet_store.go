package tmpfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sync"
)

// Store has all the names of a tmpfs, and the inodes that are not loaded. One call is made at a time.
type Store interface {
	Inode(ino uint64) (StoredInode, error)
	PutInode(ino uint64, inode StoredInode) error
	DeleteInode(ino uint64) error
	Lookup(dir uint64, name string) (entry StoredEntry, found bool, err error)
	Link(dir uint64, entry StoredEntry) error
	Unlink(dir uint64, entry StoredEntry) error
	// ListAfter visits the names that sort after one, and returns the first error of visit as it is.
	ListAfter(dir uint64, after string, visit func(StoredEntry) error) error
	// Commit moves the changes from memory to the disk. After an error it still has them.
	Commit() error
	// Bytes is what has been committed.
	Bytes() uint64
	// NoteChange tells of a change to a loaded inode, which PutInode brings only later. Unlike the others, it may be called at any time.
	NoteChange()
}

// StoredEntry is a name in a directory. A whiteout has no Ino. Type is the S_IFMT bits.
type StoredEntry struct {
	Name string
	Ino  uint64
	Type uint32
}

// storage is the part of a filesystem with a store that is not saved.
//
// A directory's childMap is then only a cache, and its childList is not used.
// filesystem.loaded has each inode that is in memory and has a name. Its record in the
// store is stale or missing, and it has references on its pages. Those of all others are parked.
type storage struct {
	// mu lets readers of filesystem.mu load. It guards the fields below, filesystem.loaded
	// and each childMap, unless filesystem.mu is locked for writing.
	mu    sync.Mutex
	store Store
	// dentries counts those that have been added since the last eviction, and each KiB of
	// attributes as one more. kept counts those that it left.
	dentries, kept int
	// failure is set once the store lacks a change. Nothing can be looked up or saved after that.
	failure error

	zeros zeroPages
}

func (s *storage) note(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

// StoredUsage is what a store holds.
type StoredUsage struct{ Pages, Inodes, LastIno uint64 }

// UseStore makes a new tmpfs that of a store, whose root has the number 1 and whose files' pages are parked.
// It takes all the inodes even if they are past its limit, which was once another.
func UseStore(vfsfs *vfs.Filesystem, store Store, used StoredUsage) error {
	fs := vfsfs.Impl().(*filesystem)
	root := fs.root.inode
	record, err := store.Inode(root.ino)
	if err != nil {
		return err
	}
	if err := root.setFrom(&record); err != nil {
		return err
	}
	fs.nextInoMinusOne.Store(used.LastIno)
	fs.pagesUsed.Store(used.Pages)
	fs.inodesUsed.Store(used.Inodes)
	fs.maxInodes = max(fs.maxInodes, used.Inodes+1)
	// All whiteouts share this inode, so that one can be made even when the disk is full.
	whiteout, err := fs.newDeviceFileLocked(0, 0, linux.S_IFCHR|linux.WHITEOUT_MODE, 0, 0, nil)
	if err != nil {
		return err
	}
	whiteout.nlink.Store(1) // the file system's own
	fs.loaded = map[uint64]*inode{root.ino: root}
	ResumeStore(vfsfs, store)
	return nil
}

// ResumeStore gives a restored tmpfs its store, as that was committed by WriteBack.
func ResumeStore(vfsfs *vfs.Filesystem, store Store) {
	fs := vfsfs.Impl().(*filesystem)
	fs.storage = &storage{store: store, kept: len(fs.loaded)}
}

// StoredDevice implements overlay.storedFilesystem.
func (fs *filesystem) StoredDevice() (minor uint32, hasStore bool) {
	return fs.devMinor, fs.storage != nil
}

func (i *inode) noteChange() {
	if s := i.fs.storage; s != nil {
		s.store.NoteChange()
	}
}

func (i *inode) isWhiteout() bool {
	return i.fs.ovlWhiteout != nil && i == &i.fs.ovlWhiteout.inode
}

func (d *dentry) storedEntry() StoredEntry {
	if d.inode.isWhiteout() {
		return StoredEntry{Name: d.name}
	}
	return StoredEntry{Name: d.name, Ino: d.inode.ino, Type: d.inode.mode.Load() & linux.S_IFMT}
}

// childLocked returns nil if there is none of that name.
//
// Preconditions: filesystem.mu must be locked.
func (dir *directory) childLocked(name string) (*dentry, error) {
	fs := dir.inode.fs
	s := fs.storage
	if s == nil {
		return dir.childMap[name], nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return nil, linuxerr.EIO
	}
	if child, ok := dir.childMap[name]; ok {
		return child, nil
	}
	entry, found, err := s.store.Lookup(dir.inode.ino, name)
	if err != nil {
		return nil, linuxerr.EIO
	}
	if !found {
		return nil, nil
	}
	child, err := dir.loadChildLocked(entry)
	if err != nil {
		return nil, linuxerr.EIO
	}
	genericSetParentAndName(fs, child, &dir.dentry, name)
	if dir.childMap == nil {
		dir.childMap = make(map[string]*dentry)
	}
	dir.childMap[name] = child
	s.dentries++
	return child, nil
}

// existingChildLocked is childLocked for a name that must exist.
func (dir *directory) existingChildLocked(name string) (*dentry, error) {
	child, err := dir.childLocked(name)
	if child == nil && err == nil {
		return nil, linuxerr.ENOENT
	}
	return child, err
}

func (dir *directory) loadChildLocked(entry StoredEntry) (*dentry, error) {
	fs := dir.inode.fs
	if entry.Ino == 0 {
		fs.ovlWhiteout.inode.nlink.Add(1)
		return fs.newDentry(&fs.ovlWhiteout.inode), nil
	}
	if linked := fs.loaded[entry.Ino]; linked != nil { // under another name
		return fs.newDentry(linked), nil
	}
	loaded, err := fs.loadInodeLocked(entry.Ino)
	if err != nil {
		return nil, err
	}
	if child, ok := loaded.impl.(*directory); ok {
		dir.inode.incRef() // See inode.refs.
		return &child.dentry, nil
	}
	return fs.newDentry(loaded), nil
}

// storeChildLocked follows the insertion of a child, and reports whether there is a store.
//
// Preconditions: filesystem.mu must be locked for writing.
func (dir *directory) storeChildLocked(child *dentry) (hasStore bool) {
	fs := dir.inode.fs
	if fs.storage == nil {
		return false
	}
	if !child.inode.isWhiteout() {
		fs.loaded[child.inode.ino] = child.inode
	}
	fs.storage.mu.Lock()
	defer fs.storage.mu.Unlock()
	fs.storage.dentries += 1 + (aclBytes(child.inode.accessACL.Load())+aclBytes(child.inode.defaultACL.Load()))>>10
	fs.storage.note(fs.storage.store.Link(dir.inode.ino, child.storedEntry()))
	return true
}

// unstoreChildLocked is storeChildLocked for a removal.
func (dir *directory) unstoreChildLocked(child *dentry) (hasStore bool) {
	s := dir.inode.fs.storage
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note(s.store.Unlink(dir.inode.ino, child.storedEntry()))
	return true
}

// unstoreLocked follows the removal of an inode's last name. Whoever has it open keeps it in memory.
//
// Preconditions: filesystem.mu must be locked for writing.
func (i *inode) unstoreLocked() {
	s := i.fs.storage
	if s == nil {
		return
	}
	delete(i.fs.loaded, i.ino)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note(s.store.DeleteInode(i.ino))
}

// iterStoredLocked goes on after the last name that it gave, so a reader that removes
// what it has read misses nothing. Only after a seek does it find its place by counting.
func (fd *directoryFD) iterStoredLocked(dir *directory, cb vfs.IterDirentsCallback) error {
	fs := dir.inode.fs
	fs.storage.mu.Lock()
	defer fs.storage.mu.Unlock()
	var refusal error
	next := int64(2) // after "." and ".."
	after := ""
	if fd.off == fd.offAfterLastName {
		next = fd.off
		after = fd.lastName
	}
	err := fs.storage.store.ListAfter(dir.inode.ino, after, func(entry StoredEntry) error {
		next++
		if next <= fd.off {
			return nil
		}
		dirent := vfs.Dirent{Name: entry.Name, Type: uint8(entry.Type >> 12), Ino: entry.Ino, NextOff: next}
		if entry.Ino == 0 {
			dirent.Type, dirent.Ino = linux.DT_CHR, fs.ovlWhiteout.inode.ino
		}
		refusal = cb.Handle(dirent)
		if refusal == nil {
			fd.off = next
			fd.offAfterLastName = next
			fd.lastName = entry.Name
		}
		return refusal
	})
	if err != nil && refusal == nil {
		return linuxerr.EIO
	}
	return refusal
}
