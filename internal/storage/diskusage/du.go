package diskusage

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the descriptors that a walk holds.
const maxDepth = 256

type fileID struct{ device, inode uint64 }

// du measures trees of files, and counts each file only once. Guests write the trees of volumes,
// so it goes from descriptor to descriptor, and follows no symbolic link.
type du struct {
	// seen has the files with several names, and the roots of earlier walks.
	seen map[fileID]bool
}

func newDU() *du { return &du{seen: make(map[fileID]bool)} }

// measure returns the disk space at a path that no earlier call has counted. A missing path takes none.
func (d *du) measure(ctx context.Context, path string) int64 {
	bytes, _ := d.walk(ctx, path)
	return bytes
}

// walk is measure, and also reports whether it could read the whole tree.
func (d *du) walk(ctx context.Context, path string) (bytes int64, isWhole bool) {
	resolved, err := filepath.EvalSymlinks(path) // The operator may have linked a folder to another disk.
	if err != nil {
		return 0, errors.Is(err, os.ErrNotExist)
	}
	w := &walk{du: d}
	w.visit(ctx, unix.AT_FDCWD, resolved, 0)
	return w.bytes, !w.hasGaps
}

type walk struct {
	*du
	bytes   int64
	hasGaps bool
}

func (w *walk) visit(ctx context.Context, parent int, name string, depth int) {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		w.fail(err)
		return
	}
	id := fileID{device: stat.Dev, inode: stat.Ino}
	if w.seen[id] {
		return
	}
	isDir := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if depth == 0 || (!isDir && stat.Nlink > 1) {
		w.seen[id] = true
	}
	w.bytes += stat.Blocks * 512
	if isDir {
		w.visitChildren(ctx, parent, name, depth)
	}
}

func (w *walk) visitChildren(ctx context.Context, parent int, name string, depth int) {
	if depth == maxDepth {
		w.hasGaps = true
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		w.fail(err)
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	for ctx.Err() == nil {
		const namesAtOnce = 256
		names, err := dir.Readdirnames(namesAtOnce)
		for _, child := range names {
			w.visit(ctx, fd, child, depth+1)
		}
		if err != nil {
			w.fail(err)
			return
		}
	}
}

// fail passes over the end of a directory, and a file that has just been removed.
func (w *walk) fail(err error) {
	if !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrNotExist) {
		w.hasGaps = true
	}
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // A missing directory has no names.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
