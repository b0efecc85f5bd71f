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
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/rootless"
)

// Unfinished is what a data directory has while it is being restored.
const Unfinished = "restoring"

// Restore fills a directory that is empty or missing. After an error it is empty, and nothing else has been touched.
func Restore(from io.Reader, dir string) (err error) {
	work := filepath.Join(dir, Unfinished)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != "lost+found" }) {
		return fmt.Errorf("%s is not empty; a backup is restored only into a new data directory", dir)
	} else if err := errors.Join(err, os.Chmod(dir, 0o700), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	root, err := os.OpenRoot(work)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := (&restoration{root: root, dirs: map[string]*tar.Header{".": nil}}).read(from); err != nil {
		return fmt.Errorf("the backup cannot be restored: %w", err)
	}
	entries, err = os.ReadDir(work)
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(work, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	if err != nil {
		return err
	}
	if err := hostfile.SyncFileSystem(dir); err != nil {
		return err
	}
	if err := os.Remove(work); err != nil {
		return err
	}
	return hostfile.Sync(dir) // Otherwise a power cut would make it unfinished again.
}

type restoration struct {
	root *os.Root
	// dirs are those that it has made. Nothing is put anywhere else, and so never through a link.
	dirs map[string]*tar.Header
	// file is the last regular one, which may have runs to come.
	file   *os.File
	header *tar.Header
	size   int64
}

func (r *restoration) read(from io.Reader) error {
	unpacked, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer unpacked.Close()
	defer func() { _ = r.file.Close() }() // It is nil unless there is an error.
	in := tar.NewReader(unpacked)
	if first, err := in.Next(); err != nil || first.Name != firstMark {
		return errors.New("it is not a backup of Ramet's, or is of a newer one")
	}
	for {
		header, err := in.Next()
		if err != nil {
			return fmt.Errorf("it is cut off or damaged (%w)", err)
		} else if header.Name == lastMark {
			break
		} else if err := r.take(header, in); err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
	}
	if _, err := io.CopyN(io.Discard, unpacked, 1<<20); !errors.Is(err, io.EOF) { // Its checksum comes last.
		return errors.Join(errors.New("it is damaged"), err)
	}
	err = r.finishFile()
	for name, header := range r.dirs {
		if header != nil {
			err = errors.Join(err, r.root.Chtimes(name, header.ModTime, header.ModTime))
		}
	}
	return err
}

var errEscapes = errors.New("it leads out of the directories that the backup has made")

func (r *restoration) isInside(name string) bool {
	_, made := r.dirs[path.Dir(name)]
	return made && filepath.IsLocal(name) && path.Clean(name) == name && name != "."
}

func (r *restoration) take(header *tar.Header, data io.Reader) (err error) {
	if position, isRun := strings.CutPrefix(header.Name, "@"); isRun {
		offset, err := strconv.ParseInt(position, 10, 64)
		if err != nil || r.file == nil || offset < 0 || offset > r.size-header.Size || header.Size > 1<<20 {
			return errors.New("it belongs to no file")
		}
		_, err = io.Copy(io.NewOffsetWriter(r.file, offset), data)
		return err
	} else if err := r.finishFile(); err != nil {
		return err
	} else if !r.isInside(header.Name) || header.Name == Unfinished {
		return errEscapes
	}
	if header.Uid, header.Gid = rootless.HostOwner(header.Uid, header.Gid); strings.HasPrefix(header.Name, "volumes/") {
		header.Mode = int64(rootless.HostMode(uint32(header.Mode), snapshot.Entry{Header: header}.FileMode()&unix.S_IFMT))
	}
	switch header.Typeflag {
	case tar.TypeDir:
		if r.dirs[header.Name], err = header, r.root.Mkdir(header.Name, 0o700); err == nil {
			mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSetgid | fs.ModeSticky)
			err = errors.Join(r.root.Lchown(header.Name, header.Uid, header.Gid), r.root.Chmod(header.Name, mode), r.restoreID(header))
		}
	case tar.TypeSymlink:
		// Only guests follow a volume's links. The server would follow any other.
		if !strings.HasPrefix(header.Name, "volumes/") || strings.Count(header.Name, "/") < 2 {
			return errEscapes
		} else if err = r.root.Symlink(header.Linkname, header.Name); err == nil {
			err = r.root.Lchown(header.Name, header.Uid, header.Gid)
		}
	case tar.TypeLink:
		if info, err := r.root.Lstat(header.Linkname); err != nil || !r.isInside(header.Linkname) || !info.Mode().IsRegular() {
			return errEscapes
		}
		return r.root.Link(header.Linkname, header.Name)
	case tar.TypeReg:
		if r.size, err = strconv.ParseInt(header.PAXRecords[sizeRecord], 10, 64); err != nil || r.size < 0 {
			return errors.New("it has no size")
		} else if r.file, err = r.root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			r.header, err = header, errors.Join(r.file.Truncate(r.size), r.restoreID(header))
		}
	default:
		return errors.New("it is no file, directory or link")
	}
	return err
}

func (r *restoration) finishFile() error {
	file, header := r.file, r.header
	if r.file = nil; file == nil {
		return nil
	}
	return errors.Join(file.Chown(header.Uid, header.Gid), file.Chmod(fs.FileMode(header.Mode).Perm()), file.Close(), r.root.Chtimes(header.Name, header.ModTime, header.ModTime))
}

func (r *restoration) restoreID(header *tar.Header) error {
	text, has := strings.CutPrefix(header.PAXRecords[idRecord], "0x")
	if !has {
		return nil
	}
	id, err := hex.DecodeString(text)
	if err != nil || len(id) > 16 {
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
