// Package backup writes a data directory as one stream, and makes one again from that.
//
// The stream is a tar under zstd. A regular file's entry is empty and gives its size. The entries after it,
// each named @OFFSET, hold the runs of it that are not zeros; a later run replaces an earlier one. Marks with the version come first and last.
package backup

import (
	"archive/tar"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/rootless"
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
	linked map[fileID]*place
}

// fileID has more than the inode, since that can be used again while a volume is read.
type fileID struct {
	inode uint64
	born  unix.StatxTimestamp
}

// place is a name that shares its beginning with others, since a volume can have millions of long ones.
type place struct {
	dir  *place
	base string
}

func (p *place) String() string {
	var parts []string
	for ; p != nil; p = p.dir {
		parts = append(parts, p.base)
	}
	slices.Reverse(parts)
	return path.Join(parts...)
}

// NewWriter begins a backup.
func NewWriter(to io.Writer) (*Writer, error) {
	packed, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	w := &Writer{packed: packed, out: tar.NewWriter(packed), linked: make(map[fileID]*place)}
	return w, w.out.WriteHeader(&tar.Header{Name: firstMark})
}

// PackVolumes writes a backup that has only some volumes, by their ids.
func PackVolumes(to io.Writer, dirs map[string]string) error {
	w, err := NewWriter(to)
	if err == nil {
		err = w.out.WriteHeader(&tar.Header{Name: "volumes", Typeflag: tar.TypeDir, Mode: 0o700})
	}
	for id, dir := range dirs {
		if err == nil {
			err = w.AddTree(dir, "volumes/"+id)
		}
	}
	if err != nil {
		return err
	}
	return w.Close()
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
	return w.add(root, ".", as, &place{base: as})
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}

func (w *Writer) add(dir *os.Root, base, name string, at *place) error {
	info, err := dir.Lstat(base)
	if err != nil {
		return unlessGone(err)
	}
	stat := info.Sys().(*syscall.Stat_t)
	if strings.HasPrefix(name, "volumes/") {
		stat.Uid, stat.Gid = rootless.GuestOwner(stat.Uid, stat.Gid)
	} else { // Root may restore it.
		stat.Uid, stat.Gid = 0, 0
	}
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
			return w.addDirectory(below, header, at)
		}
	case 0:
		var file *os.File
		if file, err = dir.Open(base); err == nil {
			defer file.Close()
			return w.addFile(file, header, at)
		}
	}
	if now, _ := dir.Lstat(base); now == nil || !os.SameFile(info, now) || now.Mode().Type() != info.Mode().Type() {
		return nil // It has just been removed or replaced.
	}
	return unlessGone(err)
}

func (w *Writer) addDirectory(dir *os.Root, header *tar.Header, at *place) error {
	listed, err := dir.Open(".")
	if err != nil {
		return unlessGone(err)
	}
	defer listed.Close()
	if header.Typeflag, header.PAXRecords = tar.TypeDir, recordsOf(listed); header.Name != "" {
		if err := w.out.WriteHeader(header); err != nil {
			return err
		}
	}
	// A name that is made again meanwhile can be listed twice, and a restore takes it only once.
	names, err := listed.Readdirnames(-1)
	err = unlessGone(err)
	slices.Sort(names)
	for _, base := range slices.Compact(names) {
		if err == nil {
			err = w.add(dir, base, path.Join(header.Name, base), &place{at, base})
		}
	}
	return err
}

func (w *Writer) addFile(file *os.File, header *tar.Header, at *place) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	var stat unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return err
	} else if stat.Mask&unix.STATX_BTIME == 0 {
		stat.Btime = stat.Ctime
	}
	if id := (fileID{stat.Ino, stat.Btime}); stat.Nlink > 1 && w.linked[id] != nil {
		header.Typeflag, header.Linkname = tar.TypeLink, w.linked[id].String()
		return w.out.WriteHeader(header)
	} else if stat.Nlink > 1 {
		w.linked[id] = at
	}
	header.Typeflag, header.PAXRecords = tar.TypeReg, recordsOf(file)
	header.PAXRecords[sizeRecord] = strconv.FormatInt(info.Size(), 10)
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	err = snapshot.ReadSparse(file, info.Size(), w.AddData)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ENXIO) { // It has shrunk meanwhile.
		return nil
	}
	return err
}

const idRecord = "RAMET.id"

func recordsOf(file *os.File) map[string]string {
	var id [16]byte
	if n, err := unix.Fgetxattr(int(file.Fd()), hostfile.IDAttribute, id[:]); err == nil {
		return map[string]string{idRecord: "0x" + hex.EncodeToString(id[:n])}
	}
	return make(map[string]string)
}
