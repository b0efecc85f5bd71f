package snapshot

import (
	"archive/tar"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
)

// Extent says where a part of a file lies in the layers.
type Extent = diskmeta.Extent

// Listing visits what a sandbox has changed over its image, each directory before what is in it.
type Listing func(visit func(Entry)) error

// Entry is one name in a manifest. Size is the file's own.
type Entry struct {
	*tar.Header
	Path    string
	Extents []Extent
}

// Deleted reports whether the entry hides a name in the image.
func (e Entry) Deleted() bool {
	return e.Typeflag == tar.TypeChar && e.Devmajor == 0 && e.Devminor == 0
}

// Opaque reports whether a directory hides all that the image has below its name.
func (e Entry) Opaque() bool { return e.PAXRecords[xattrPrefix+"trusted.overlay.opaque"] == "y" }

const xattrPrefix = "SCHILY.xattr."

// ExtendedAttributes returns the file's extended attributes by their names, or nil if it has none.
func (e Entry) ExtendedAttributes() (all map[string]string) {
	for key, value := range e.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok {
			if all == nil {
				all = make(map[string]string)
			}
			all[name] = value
		}
	}
	return all
}

var fileTypes = map[byte]uint32{
	tar.TypeReg: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK,
	tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK,
}

// FileMode returns the mode as stat gives it. A hard link has no type.
func (e Entry) FileMode() uint32 { return fileTypes[e.Typeflag] | uint32(e.Mode&0o7777) }

// EntryOf describes an inode that is no socket.
func EntryOf(name string, inode *diskmeta.Inode) Entry {
	header := &tar.Header{
		Linkname: inode.Target, Mode: int64(inode.Mode & 0o7777), Uid: int(inode.UID), Gid: int(inode.GID),
		ModTime: time.Unix(0, inode.Modified), Devmajor: int64(inode.Major), Devminor: int64(inode.Minor),
	}
	for flag, fileType := range fileTypes {
		if fileType == inode.Type() {
			header.Typeflag = flag
		}
	}
	if header.Typeflag == tar.TypeReg {
		header.Size = int64(inode.Size)
	}
	if len(inode.Xattrs) > 0 {
		header.PAXRecords = make(map[string]string)
		for attribute, value := range inode.Xattrs {
			header.PAXRecords[xattrPrefix+attribute] = value
		}
	}
	return Entry{Header: header, Path: name, Extents: inode.Extents}
}
