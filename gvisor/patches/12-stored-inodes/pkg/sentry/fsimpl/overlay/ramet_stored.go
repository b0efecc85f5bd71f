package overlay

import "gvisor.dev/gvisor/pkg/abi/linux"

// storedFilesystem is a tmpfs.
type storedFilesystem interface {
	StoredDevice() (minor uint32, hasStore bool)
}

// storedUpper returns the device of the disk, if fs is the sandbox's root or a container's.
func (fs *filesystem) storedUpper() (device layerDevNumber, ok bool) {
	if !fs.opts.UpperRoot.Ok() {
		return layerDevNumber{}, false
	}
	disk := fs.opts.UpperRoot.Mount().Filesystem()
	upper, ok := disk.Impl().(storedFilesystem)
	if !ok {
		return layerDevNumber{}, false
	}
	for _, lower := range fs.opts.LowerRoots {
		// Only the root has the image as a layer, since a guest cannot mount one.
		layer := lower.Mount().Filesystem()
		if layer != disk && layer.FilesystemType().Name() != "erofs" {
			return layerDevNumber{}, false
		}
	}
	minor, hasStore := upper.StoredDevice()
	return layerDevNumber{linux.UNNAMED_MAJOR, minor}, hasStore
}

// derivedDirIno numbers a directory of such an overlay without dirInoCache,
// which would keep an entry for each that was ever seen. The disk's numbers stay below 1<<40.
func (fs *filesystem) derivedDirIno(orig layerDevNoAndIno) (ino uint64, ok bool) {
	disk, ok := fs.storedUpper()
	if orig.layerDevNumber == disk {
		return orig.ino, ok
	}
	return orig.ino + 1<<40, ok
}

// beforeSave drops the cached listing, which can be read again. A descriptor keeps its own.
func (d *dentry) beforeSave() { d.dirents = nil }
