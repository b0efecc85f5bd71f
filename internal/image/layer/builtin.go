package layer

import (
	"io"
	"io/fs"
	"path"

	"github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"
)

// IndexBuiltIn writes an index for the image of a built-in template. That image can then serve as a layer, whose data is the image itself.
func IndexBuiltIn(image io.ReaderAt, w io.Writer) error {
	files, err := erofs.Open(image)
	if err != nil {
		return err
	}
	index := newIndexWriter(w)
	pathsByInode := make(map[int64]string)
	err = fs.WalkDir(files, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := found.Info()
		if err != nil {
			return err
		}
		entry, err := entryOfBuiltIn(files, name, info, pathsByInode)
		if err != nil {
			return err
		}
		return index.add(entry)
	})
	if err != nil {
		return err
	}
	return index.flush()
}

// entryOfBuiltIn finds hard links with pathsByInode, to which it adds the file.
func entryOfBuiltIn(files fs.FS, name string, info fs.FileInfo, pathsByInode map[int64]string) (_ Entry, err error) {
	stat := info.Sys().(*erofs.Stat)
	e := Entry{
		Path:  path.Join("/", name),
		Inode: Inode{Mode: UnixMode(stat.Mode), UID: stat.UID, GID: stat.GID, ModifiedNS: info.ModTime().UnixNano(), Device: stat.Rdev},
	}
	earlierPath, isHardLink := pathsByInode[stat.Ino]
	pathsByInode[stat.Ino] = e.Path
	switch {
	case isHardLink:
		e.Kind = HardLink
		e.Target = earlierPath
	case e.is(unix.S_IFLNK):
		e.Target, err = fs.ReadLink(files, name)
	case e.is(unix.S_IFREG) && stat.Size > 0:
		ranges := info.(interface{ DataRange() []erofs.DataRange }).DataRange()
		e.Size = stat.Size
		e.Offset = ranges[0].Offset // The recipe keeps each file in one piece.
	}
	return e, err
}

var unixTypes = map[fs.FileMode]uint32{
	0:                                 unix.S_IFREG,
	fs.ModeDir:                        unix.S_IFDIR,
	fs.ModeSymlink:                    unix.S_IFLNK,
	fs.ModeNamedPipe:                  unix.S_IFIFO,
	fs.ModeDevice | fs.ModeCharDevice: unix.S_IFCHR,
	fs.ModeDevice:                     unix.S_IFBLK,
	fs.ModeSocket:                     unix.S_IFSOCK,
}

// UnixMode returns a mode as stat(2) has it.
func UnixMode(mode fs.FileMode) uint32 {
	bits := unixTypes[mode.Type()] | uint32(mode.Perm())
	if mode&fs.ModeSetuid != 0 {
		bits |= unix.S_ISUID
	}
	if mode&fs.ModeSetgid != 0 {
		bits |= unix.S_ISGID
	}
	if mode&fs.ModeSticky != 0 {
		bits |= unix.S_ISVTX
	}
	return bits
}
