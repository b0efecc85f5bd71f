package backup

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/rootless"
)

// AddTree adds what is in a directory under a name, which may be empty. Others may change it meanwhile, and no link leads out of it.
func (w *Writer) AddTree(dir, as string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return unlessGone(err)
	}
	defer root.Close()
	return w.addEntry(root, ".", as, &pathNode{base: as})
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

func (w *Writer) addEntry(dir *os.Root, base, name string, at *pathNode) error {
	info, err := dir.Lstat(base)
	if err != nil {
		return unlessGone(err)
	}
	header := headerOf(name, info)
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = dir.Readlink(base)
		if err != nil {
			return unlessReplaced(err, dir, base, info)
		}
		return w.out.WriteHeader(header)
	case fs.ModeNamedPipe:
		if !isInVolume(name) {
			return nil
		}
		header.Typeflag = tar.TypeFifo
		return w.out.WriteHeader(header)
	case fs.ModeDir:
		below, err := dir.OpenRoot(base)
		if err != nil {
			return unlessReplaced(err, dir, base, info)
		}
		defer below.Close()
		return w.addDirectory(below, header, at)
	case 0:
		file, err := dir.Open(base)
		if err != nil {
			return unlessReplaced(err, dir, base, info)
		}
		defer file.Close()
		return w.addFile(file, header, at)
	}
	return nil // Sockets, pipes and devices hold no data.
}

// headerOf gives root all that is not a volume's, so that root can restore the backup of a server that ran without root.
func headerOf(name string, info fs.FileInfo) *tar.Header {
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{Name: name, Mode: int64(stat.Mode & 0o7777), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if strings.HasPrefix(name, volumesPrefix) {
		uid, gid := rootless.GuestOwner(stat.Uid, stat.Gid)
		header.Uid = int(uid)
		header.Gid = int(gid)
	}
	return header
}

// unlessReplaced drops the error of opening a file that has just been removed or replaced.
func unlessReplaced(err error, dir *os.Root, base string, before fs.FileInfo) error {
	now, _ := dir.Lstat(base) // It is nil if the name has gone.
	if now == nil || !os.SameFile(before, now) || now.Mode().Type() != before.Mode().Type() {
		return nil
	}
	return unlessGone(err)
}

func (w *Writer) addDirectory(dir *os.Root, header *tar.Header, at *pathNode) error {
	listed, err := dir.Open(".")
	if err != nil {
		return unlessGone(err)
	}
	defer listed.Close()
	if header.Name != "" { // The backup's own root has no entry.
		header.Typeflag = tar.TypeDir
		header.PAXRecords = idRecords(listed)
		if err := w.out.WriteHeader(header); err != nil {
			return err
		}
	}
	names, err := listed.Readdirnames(-1)
	if err := unlessGone(err); err != nil {
		return err
	}
	// A name that is made again meanwhile can be listed twice, and a restore takes it only once.
	slices.Sort(names)
	for _, base := range slices.Compact(names) {
		if err := w.addEntry(dir, base, path.Join(header.Name, base), &pathNode{dir: at, base: base}); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) addFile(file *os.File, header *tar.Header, at *pathNode) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	earlier, err := w.earlierName(file, at)
	if err != nil {
		return err
	}
	if earlier != nil {
		header.Typeflag = tar.TypeLink
		header.Linkname = earlier.String()
		return w.out.WriteHeader(header)
	}
	header.Typeflag = tar.TypeReg
	header.PAXRecords = idRecords(file)
	maps.Copy(header.PAXRecords, sizeRecords(info.Size()))
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	err = snapshot.ReadSparse(file, info.Size(), w.AddData)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ENXIO) { // It has shrunk meanwhile.
		return nil
	}
	return err
}

// earlierName returns the name under which the backup has a file already. If there is none, it notes at for the file's later names.
func (w *Writer) earlierName(file *os.File, at *pathNode) (*pathNode, error) {
	var stat unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return nil, err
	}
	if stat.Nlink <= 1 {
		return nil, nil
	}
	id := fileID{inode: stat.Ino, born: stat.Btime}
	if stat.Mask&unix.STATX_BTIME == 0 {
		id.born = stat.Ctime
	}
	earlier := w.linked[id]
	if earlier == nil {
		w.linked[id] = at
	}
	return earlier, nil
}

// fileID has more than the inode, since that can be used again while a volume is read.
type fileID struct {
	inode uint64
	born  unix.StatxTimestamp
}

// place is a name that shares its beginning with others, since a volume can have millions of long ones.
type pathNode struct {
	dir  *pathNode
	base string
}

func (p *pathNode) String() string {
	var parts []string
	for ; p != nil; p = p.dir {
		parts = append(parts, p.base)
	}
	slices.Reverse(parts)
	return path.Join(parts...)
}
