// Package backup writes a data directory as one stream, and makes one again from that.
//
// The stream is a tar under zstd. A regular file's entry is empty and gives its size. The entries after it,
// each named @OFFSET, hold the runs of it that are not zeros. Marks with the version come first and last.
package backup

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"

	"github.com/klauspost/compress/zstd"

	"ramet/internal/snapshot"
)

const (
	firstMark  = "@ramet-backup-1"
	lastMark   = "@end"
	sizeRecord = "RAMET.size"
)

// Writer writes a backup.
type Writer struct {
	packed *zstd.Encoder
	out    *tar.Writer
	// linked has the first name of each file that has several.
	linked map[fileID]string
}

// fileID has more than the inode, since that can be used again while a volume is read.
type fileID struct {
	tree     string
	inode    uint64
	modified syscall.Timespec
}

// NewWriter begins a backup.
func NewWriter(to io.Writer) (*Writer, error) {
	packed, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	w := &Writer{packed: packed, out: tar.NewWriter(packed), linked: make(map[fileID]string)}
	return w, w.out.WriteHeader(&tar.Header{Name: firstMark})
}

// Close says that the backup is whole.
func (w *Writer) Close() error {
	if err := errors.Join(w.out.WriteHeader(&tar.Header{Name: lastMark}), w.out.Close()); err != nil {
		return err
	}
	return w.packed.Close()
}

// AddTree adds what is in a directory under a name, which may be empty. Others may change it meanwhile, and no link leads out of it.
func (w *Writer) AddTree(dir, as string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return unlessGone(err)
	}
	defer root.Close()
	return w.add(root, ".", as, as)
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

func (w *Writer) add(dir *os.Root, base, name, tree string) error {
	info, err := dir.Lstat(base)
	if err != nil {
		return unlessGone(err)
	}
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = dir.Readlink(base); err == nil {
			return w.out.WriteHeader(header)
		}
	case fs.ModeDir:
		var below *os.Root
		if below, err = dir.OpenRoot(base); err == nil {
			defer below.Close()
			return w.addDirectory(below, header, tree)
		}
	case 0:
		var file *os.File
		if file, err = dir.Open(base); err == nil {
			defer file.Close()
			return w.addFile(file, header, tree)
		}
	}
	if now, _ := dir.Lstat(base); now == nil || !os.SameFile(info, now) || now.Mode().Type() != info.Mode().Type() {
		return nil // It has just been removed or replaced.
	}
	return err
}

func (w *Writer) addDirectory(dir *os.Root, header *tar.Header, tree string) error {
	if header.Typeflag = tar.TypeDir; header.Name != "" {
		if err := w.out.WriteHeader(header); err != nil {
			return err
		}
	}
	listed, err := dir.Open(".")
	if err != nil {
		return unlessGone(err)
	}
	names, err := listed.Readdirnames(-1)
	err = errors.Join(unlessGone(err), listed.Close())
	slices.Sort(names)
	for i := 0; err == nil && i < len(names); i++ {
		err = w.add(dir, names[i], path.Join(header.Name, names[i]), tree)
	}
	return err
}

func (w *Writer) addFile(file *os.File, header *tar.Header, tree string) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if id := (fileID{tree, stat.Ino, stat.Mtim}); w.linked[id] != "" {
		header.Typeflag, header.Linkname = tar.TypeLink, w.linked[id]
		return w.out.WriteHeader(header)
	} else if stat.Nlink > 1 {
		w.linked[id] = header.Name
	}
	header.Typeflag, header.PAXRecords = tar.TypeReg, map[string]string{sizeRecord: strconv.FormatInt(info.Size(), 10)}
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	err = snapshot.Runs(file, info.Size(), func(data []byte, offset int64) error {
		err := w.out.WriteHeader(&tar.Header{Name: "@" + strconv.FormatInt(offset, 10), Size: int64(len(data))})
		if err == nil {
			_, err = w.out.Write(data)
		}
		return err
	})
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ENXIO) { // It has shrunk meanwhile.
		return nil
	}
	return err
}
