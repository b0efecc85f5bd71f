package backup

import (
	"archive/tar"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/rootless"
)

// restorer decodes an untrusted backup into an empty directory.
type restorer struct {
	root *os.Root
	// dirs are the directories that it has made. Nothing is put anywhere else, and so never through a link.
	dirs map[string]*tar.Header
	// file is the last regular file, which may have runs to come. header and size are that file's.
	file   *os.File
	header *tar.Header
	size   int64
}

// maxRunBytes is more than a Writer puts in one run.
const maxRunBytes = 1 << 20

func (r *restorer) read(from io.Reader) error {
	unpacked, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer unpacked.Close()
	defer func() { _ = r.file.Close() }() // It is nil unless there is an error.
	if err := r.readEntries(tar.NewReader(unpacked)); err != nil {
		return err
	}
	// zstd checks its checksum only at the end of the stream.
	if _, err := io.CopyN(io.Discard, unpacked, 1<<20); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("it is damaged"), err)
	}
	if err := r.finishFile(); err != nil {
		return err
	}
	return r.finishDirectories()
}

func (r *restorer) readEntries(in *tar.Reader) error {
	first, err := in.Next()
	if err != nil || first.Name != firstMark {
		return errors.New("it is not a backup of Ramet's, or is of a newer one")
	}
	for {
		header, err := in.Next()
		if err != nil {
			return fmt.Errorf("it is cut off or damaged (%w)", err)
		}
		if header.Name == lastMark {
			return nil
		}
		if err := r.add(header, in); err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
	}
}

var errEscapes = errors.New("it leads out of the directories that the backup has made")

func (r *restorer) isInside(name string) bool {
	_, made := r.dirs[path.Dir(name)]
	return made && filepath.IsLocal(name) && path.Clean(name) == name && name != "."
}

func (r *restorer) add(header *tar.Header, data io.Reader) error {
	if position, isRun := strings.CutPrefix(header.Name, runPrefix); isRun {
		return r.addRun(position, header.Size, data)
	}
	if err := r.finishFile(); err != nil {
		return err
	}
	if !r.isInside(header.Name) || header.Name == Unfinished {
		return errEscapes
	}
	header.Uid, header.Gid = rootless.HostOwner(header.Uid, header.Gid)
	switch header.Typeflag {
	case tar.TypeDir:
		return r.addDirectory(header)
	case tar.TypeSymlink:
		return r.addSymlink(header)
	case tar.TypeLink:
		return r.addHardLink(header)
	case tar.TypeFifo:
		return r.addPipe(header)
	case tar.TypeReg:
		return r.beginFile(header)
	}
	return errors.New("it is no file, directory, link or named pipe")
}

// adaptMode keeps a server without root from being locked out of a volume's file.
func adaptMode(header *tar.Header, kind uint32) {
	if strings.HasPrefix(header.Name, volumesPrefix) {
		header.Mode = int64(rootless.HostMode(uint32(header.Mode), kind))
	}
}

func (r *restorer) addDirectory(header *tar.Header) error {
	if err := r.root.Mkdir(header.Name, 0o700); err != nil {
		return err
	}
	r.dirs[header.Name] = header
	if err := r.root.Lchown(header.Name, header.Uid, header.Gid); err != nil {
		return err
	}
	adaptMode(header, unix.S_IFDIR)
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSetgid | fs.ModeSticky)
	if err := r.root.Chmod(header.Name, mode); err != nil {
		return err
	}
	return r.restoreID(header)
}

// finishDirectories sets their times, which each new entry would have changed.
func (r *restorer) finishDirectories() error {
	for name, header := range r.dirs {
		if header == nil { // The backup's own root has no entry.
			continue
		}
		if err := r.root.Chtimes(name, header.ModTime, header.ModTime); err != nil {
			return err
		}
	}
	return nil
}

// addSymlink takes only a link within a volume, which only guests follow. The server would follow any other.
func (r *restorer) addSymlink(header *tar.Header) error {
	if !isInVolume(header.Name) {
		return errEscapes
	}
	if err := r.root.Symlink(header.Linkname, header.Name); err != nil {
		return err
	}
	return r.root.Lchown(header.Name, header.Uid, header.Gid)
}

func isInVolume(name string) bool {
	return strings.HasPrefix(name, volumesPrefix) && strings.Count(name, "/") >= 2
}

// addPipe takes only a named pipe within a volume. The server would open any other, and wait for ever.
func (r *restorer) addPipe(header *tar.Header) error {
	if !isInVolume(header.Name) {
		return errEscapes
	}
	dir, err := r.root.Open(path.Dir(header.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Mkfifoat(int(dir.Fd()), path.Base(header.Name), 0o600); err != nil {
		return err
	}
	if err := r.root.Lchown(header.Name, header.Uid, header.Gid); err != nil {
		return err
	}
	adaptMode(header, unix.S_IFIFO)
	if err := r.root.Chmod(header.Name, header.FileInfo().Mode().Perm()); err != nil {
		return err
	}
	return r.root.Chtimes(header.Name, header.ModTime, header.ModTime)
}

func (r *restorer) addHardLink(header *tar.Header) error {
	info, err := r.root.Lstat(header.Linkname)
	if err != nil || !r.isInside(header.Linkname) || !info.Mode().IsRegular() {
		return errEscapes
	}
	return r.root.Link(header.Linkname, header.Name)
}

func (r *restorer) beginFile(header *tar.Header) error {
	size, err := strconv.ParseInt(header.PAXRecords[sizeRecord], 10, 64)
	if err != nil || size < 0 {
		return errors.New("it has no size")
	}
	file, err := r.root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	adaptMode(header, unix.S_IFREG)
	r.file = file
	r.header = header
	r.size = size
	if err := file.Truncate(size); err != nil {
		return err
	}
	return r.restoreID(header)
}

func (r *restorer) addRun(position string, length int64, data io.Reader) error {
	offset, err := strconv.ParseInt(position, 10, 64)
	if err != nil || r.file == nil || offset < 0 || offset > r.size-length || length > maxRunBytes {
		return errors.New("it belongs to no file")
	}
	_, err = io.Copy(io.NewOffsetWriter(r.file, offset), data)
	return err
}

// finishFile gives the last regular file its attributes, now that it has all its runs.
func (r *restorer) finishFile() error {
	if r.file == nil {
		return nil
	}
	header := r.header
	if err := r.file.Chown(header.Uid, header.Gid); err != nil {
		return err
	}
	if err := r.file.Chmod(fs.FileMode(header.Mode).Perm()); err != nil {
		return err
	}
	if err := r.file.Close(); err != nil {
		return err
	}
	r.file = nil
	return r.root.Chtimes(header.Name, header.ModTime, header.ModTime)
}

func (r *restorer) restoreID(header *tar.Header) error {
	text, has := strings.CutPrefix(header.PAXRecords[idRecord], idPrefix)
	if !has {
		return nil
	}
	id, err := hex.DecodeString(text)
	if err != nil || len(id) > maxIDBytes {
		return errors.New("its id is damaged")
	}
	file, err := r.root.Open(header.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Fsetxattr(int(file.Fd()), hostfile.IDAttribute, id, 0); !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return nil
}
