package layer

import (
	"errors"
	"io"
	"io/fs"
	"path"

	"github.com/erofs/go-erofs"
	"golang.org/x/sys/unix"
)

// IndexBuiltIn lets the image of a built-in template serve as a layer, whose data is that image itself.
func IndexBuiltIn(image io.ReaderAt, w io.Writer) error {
	files, err := erofs.Open(image)
	if err != nil {
		return err
	}
	index, firstNames := newIndexWriter(w), make(map[int64]string)
	err = fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		info, statErr := fs.Lstat(files, name)
		if err != nil || statErr != nil {
			return errors.Join(err, statErr)
		}
		stat := info.Sys().(*erofs.Stat)
		e := Entry{Path: path.Join("/", name), Inode: Inode{Mode: UnixMode(stat.Mode), UID: stat.UID, GID: stat.GID, ModifiedNS: info.ModTime().UnixNano(), Device: stat.Rdev}}
		switch first, linked := firstNames[stat.Ino]; {
		case linked:
			e.Kind, e.Target = HardLink, first
		case e.is(unix.S_IFLNK):
			e.Target, err = fs.ReadLink(files, name)
		case e.is(unix.S_IFREG) && stat.Size > 0: // The recipe keeps each in one run.
			e.Size, e.Offset = stat.Size, info.(interface{ DataRange() []erofs.DataRange }).DataRange()[0].Offset
		}
		firstNames[stat.Ino] = e.Path
		return errors.Join(err, index.encoder.Encode(e))
	})
	return errors.Join(err, index.out.Flush())
}

var unixTypes = map[fs.FileMode]uint32{
	0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK, fs.ModeNamedPipe: unix.S_IFIFO,
	fs.ModeDevice | fs.ModeCharDevice: unix.S_IFCHR, fs.ModeDevice: unix.S_IFBLK, fs.ModeSocket: unix.S_IFSOCK,
}

// UnixMode returns a mode as stat(2) has it.
func UnixMode(mode fs.FileMode) uint32 {
	bits := unixTypes[mode.Type()] | uint32(mode.Perm())
	for flag, bit := range map[fs.FileMode]uint32{fs.ModeSetuid: unix.S_ISUID, fs.ModeSetgid: unix.S_ISGID, fs.ModeSticky: unix.S_ISVTX} {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return bits
}
