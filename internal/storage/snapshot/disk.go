package snapshot

import (
	"archive/tar"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/sys/errdefs"
)

// maxListedPath bounds the depth of a listing, whose size would otherwise grow with the square of that.
const maxListedPath = 32 << 10

// DamagedDisk reports metadata that cannot be read.
func DamagedDisk(err error) error { return damaged("manifest", err) }

// DamagedAt is DamagedDisk for a path.
func DamagedAt(name string, err error) error { return DamagedDisk(fmt.Errorf("%.200q: %w", name, err)) }

// ListDisk checks a disk of format 2, and returns what it has changed over its image, as a manifest of format 1 would.
func ListDisk(disk *diskmeta.Disk, diskBytes uint64) (Listing, error) {
	// After this a file has no more names than it says, so none is read twice.
	if _, err := disk.Check(disk.Manifest, diskBytes); err != nil {
		return nil, DamagedDisk(err)
	}
	ino, inode, err := disk.Upper()
	if err != nil {
		return nil, DamagedDisk(err)
	}
	return func(visit func(Entry)) error {
		l := diskLister{disk: disk, visit: visit, linked: make(map[uint64]firstName)}
		visit(EntryOf("/", &inode))
		return l.list(ino, "/")
	}, nil
}

type diskLister struct {
	disk  *diskmeta.Disk
	visit func(Entry)
	// linked are the files that have several names, and kept is about how many bytes that takes.
	linked map[uint64]firstName
	kept   int
}

type firstName struct {
	path           string
	mode, uid, gid uint32
	modified       int64
}

const maxKeptNames = 512 << 20

func (l *diskLister) list(dir uint64, dirName string) error {
	var failure error
	err := l.disk.List(dir, func(entry diskmeta.Entry) error {
		failure = l.add(dir, entry, path.Join(dirName, entry.Name))
		return failure
	})
	if err != nil && failure == nil {
		return DamagedAt(dirName, err)
	}
	return failure
}

func (l *diskLister) add(dir uint64, entry diskmeta.Entry, name string) error {
	if len(name) > maxListedPath {
		return errdefs.New(errdefs.TooLarge, "%.200q... is a path of more than %d KiB", name, maxListedPath>>10)
	}
	if entry.IsWhiteout() || entry.Type == unix.S_IFSOCK {
		l.visit(Entry{Header: &tar.Header{Typeflag: tar.TypeChar}, Path: name})
		return nil
	}
	if first, seen := l.linked[entry.Ino]; seen {
		link := EntryOf(name, &diskmeta.Inode{Mode: first.mode, UID: first.uid, GID: first.gid, Modified: first.modified})
		link.Typeflag = tar.TypeLink
		link.Linkname = "." + first.path
		l.visit(link)
		return nil
	}
	inode, err := l.disk.Child(dir, entry)
	if err != nil {
		return DamagedAt(name, err)
	}
	if inode.Links > 1 && !inode.IsDir() {
		l.linked[entry.Ino] = firstName{path: name, mode: inode.Mode, uid: inode.UID, gid: inode.GID, modified: inode.Modified}
		l.kept += len(name) + 64
	}
	if l.kept > maxKeptNames {
		return errdefs.New(errdefs.TooLarge, "the paths of the files that have hard links take more than %d MiB", maxKeptNames>>20)
	}
	l.visit(EntryOf(name, &inode))
	if inode.IsDir() {
		return l.list(entry.Ino, name)
	}
	return nil
}
