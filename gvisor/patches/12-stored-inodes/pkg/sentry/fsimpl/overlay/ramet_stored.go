package overlay

import "gvisor.dev/gvisor/pkg/abi/linux"

// storedFilesystem is a tmpfs.
type storedFilesystem interface {
	StoredDevice() (minor uint32, hasStore bool)
}

// derivedDirIno numbers a directory of the sandbox's root without dirInoCache,
// which would keep an entry for each that was ever seen. The disk's numbers stay below 1<<40.
func (fs *filesystem) derivedDirIno(orig layerDevNoAndIno) (ino uint64, ok bool) {
	if !fs.opts.UpperRoot.Ok() || len(fs.opts.LowerRoots) != 1 {
		return 0, false
	}
	upper, ok := fs.opts.UpperRoot.Mount().Filesystem().Impl().(storedFilesystem)
	if !ok {
		return 0, false
	}
	minor, hasStore := upper.StoredDevice()
	if orig.layerDevNumber == (layerDevNumber{linux.UNNAMED_MAJOR, minor}) {
		return orig.ino, hasStore
	}
	return orig.ino + 1<<40, hasStore
}

// beforeSave drops the cached listing, which can be read again. A descriptor keeps its own.
func (d *dentry) beforeSave() { d.dirents = nil }
