package tmpfs

import (
	"fmt"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// StoredExtent says where a part of a file lies in the MemoryFile.
type StoredExtent = struct{ Offset, Length, Source uint64 }

// StoredInode has the fields of Ramet's diskmeta.Inode, which describes them.
type StoredInode struct {
	Mode, UID, GID, Links             uint32
	Size                              uint64
	Modified, Changed, Accessed, Born int64
	Major, Minor                      uint32
	Target                            string
	Xattrs                            map[string]string
	Extents                           []StoredExtent
}

// kernelIDs leaves the ids in an ACL as they are.
var kernelIDs = sync.OnceValue(auth.NewRootUserNamespace)

// record must not race with a change to the inode.
func (i *inode) record() StoredInode {
	record := StoredInode{
		Mode: i.mode.Load(), UID: i.uid.Load(), GID: i.gid.Load(), Links: i.nlink.Load(),
		Modified: i.mtime.Load(), Changed: i.ctime.Load(), Accessed: i.atime.Load(), Born: i.btime.Load(),
		Xattrs: i.xattrs.RawXattrs(),
	}
	record.putACL(linux.XATTR_NAME_POSIX_ACL_ACCESS, i.accessACL.Load())
	record.putACL(linux.XATTR_NAME_POSIX_ACL_DEFAULT, i.defaultACL.Load())
	switch impl := i.impl.(type) {
	case *regularFile:
		record.Size = impl.size.Load()
		for seg := impl.data.FirstSegment(); seg.Ok(); seg = seg.NextSegment() {
			record.Extents = append(record.Extents, StoredExtent{seg.Start(), seg.Range().Length(), seg.Value()})
		}
	case *directory:
		record.Size = uint64(impl.numChildren.Load())
	case *symlink:
		record.Target = impl.target
	case *deviceFile:
		record.Major, record.Minor = impl.major, impl.minor
	}
	return record
}

func (r *StoredInode) putACL(name string, acl *vfs.PosixACL) {
	if acl == nil {
		return
	}
	if r.Xattrs == nil {
		r.Xattrs = make(map[string]string)
	}
	r.Xattrs[name] = string(acl.Serialize(kernelIDs()))
}

// takeACL removes one from the attributes.
func (r *StoredInode) takeACL(name string) (*vfs.PosixACL, error) {
	encoded, ok := r.Xattrs[name]
	if !ok {
		return nil, nil
	}
	delete(r.Xattrs, name)
	return vfs.ParsePosixACL([]byte(encoded), kernelIDs())
}

// loadInodeLocked takes no quota: the inode has counted all along.
func (fs *filesystem) loadInodeLocked(ino uint64) (*inode, error) {
	record, err := fs.storage.store.Inode(ino)
	if err != nil {
		return nil, err
	}
	for _, value := range record.Xattrs {
		fs.storage.dentries += len(value) >> 10
	}
	i, err := fs.emptyInodeFor(&record)
	if err != nil {
		return nil, err
	}
	i.fs, i.ino = fs, ino
	if err := i.setFrom(&record); err != nil {
		return nil, err
	}
	i.refs.InitRefs()
	if file, ok := i.impl.(*regularFile); ok {
		for _, x := range record.Extents {
			fs.mf.Unpark(memmap.FileRange{Start: x.Source, End: x.Source + x.Length})
			file.data.InsertRange(memmap.MappableRange{Start: x.Offset, End: x.Offset + x.Length}, x.Source)
		}
	}
	fs.loaded[ino] = i
	return i, nil
}

func (fs *filesystem) emptyInodeFor(record *StoredInode) (*inode, error) {
	var i *inode
	var impl any
	switch fileType := record.Mode & linux.S_IFMT; fileType {
	case linux.S_IFREG:
		file := &regularFile{memoryUsageKind: fs.usage, seals: linux.F_SEAL_SEAL}
		i, impl = &file.inode, file
	case linux.S_IFDIR:
		dir := &directory{}
		dir.dentry.inode = &dir.inode
		dir.dentry.vfsd.Init(&dir.dentry)
		i, impl = &dir.inode, dir
	case linux.S_IFLNK:
		link := &symlink{target: record.Target}
		i, impl = &link.inode, link
	case linux.S_IFIFO:
		fifo := &namedPipe{pipe: pipe.NewVFSPipe(true /* isNamed */, pipe.DefaultPipeSize)}
		i, impl = &fifo.inode, fifo
	case linux.S_IFSOCK:
		socket := &socketFile{}
		i, impl = &socket.inode, socket
	case linux.S_IFCHR, linux.S_IFBLK:
		device := &deviceFile{kind: vfs.CharDevice, major: record.Major, minor: record.Minor}
		if fileType == linux.S_IFBLK {
			device.kind = vfs.BlockDevice
		}
		i, impl = &device.inode, device
	default:
		return nil, fmt.Errorf("mode %#o is of no known type", record.Mode)
	}
	i.impl = impl
	return i, nil
}

// setFrom sets all but a file's data.
func (i *inode) setFrom(record *StoredInode) error {
	accessACL, err := record.takeACL(linux.XATTR_NAME_POSIX_ACL_ACCESS)
	if err != nil {
		return err
	}
	defaultACL, err := record.takeACL(linux.XATTR_NAME_POSIX_ACL_DEFAULT)
	if err != nil {
		return err
	}
	i.accessACL.Store(accessACL)
	i.defaultACL.Store(defaultACL)
	i.xattrs.SetRawXattrs(record.Xattrs)
	i.mode.Store(record.Mode)
	i.uid.Store(record.UID)
	i.gid.Store(record.GID)
	i.nlink.Store(record.Links)
	i.mtime.Store(record.Modified)
	i.ctime.Store(record.Changed)
	i.atime.Store(record.Accessed)
	i.btime.Store(record.Born)
	switch impl := i.impl.(type) {
	case *regularFile:
		impl.size.Store(record.Size)
	case *directory:
		impl.numChildren.Store(int64(record.Size))
	}
	return nil
}
