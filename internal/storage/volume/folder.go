package volume

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/rootless"
)

type fileID = calls.FileID

// folder is a volume's directory. Its methods return bare errnos, and take names as clean does.
type folder struct {
	// Record is constant, but for SizeMiB. That is written under Service.changing and mu.
	Record
	path string
	// diskLeft is its project's room, and hostDiskLeft that of all.
	diskLeft, hostDiskLeft func() int64
	opened                 *openFiles
	// layout is as package calls describes it. It is raised after the change.
	layout atomic.Int64
	// moved is set once its files carry their ids.
	moved atomic.Bool

	// lastUsed is used as of the last change, for whoever cannot wait for mu.
	lastUsed atomic.Int64

	// mu is held for every change, which keeps used exact and appends whole.
	mu sync.Mutex
	// used is -1 until it has been counted.
	used  int64
	pins  map[fileID]*pin
	gone  bool
	dirty dirtySet
	// held is set throughout a backup, and frozen while that reads this volume.
	held   bool
	frozen *frozen

	// syncing makes a sync wait for the one that has taken over its changes.
	syncing sync.Mutex
}

// isClean accepts a path from the root that has no empty, . or .. part. The root itself is empty.
func isClean(name string) bool {
	return len(name) <= calls.MaxPath && !strings.ContainsRune(name, 0) && path.Clean("/"+name) == "/"+name
}

// open follows no link, and crosses no mount. With O_PATH, the last part may be a link.
func (f *folder) open(name string, flags int) (*os.File, error) {
	root, err := unix.Open(f.path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, unix.ESTALE
	}
	defer unix.Close(root)
	fd, err := unix.Openat2(root, "./"+name, &unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// in lends a name's directory.
func (f *folder) in(name string, use func(dir int, base string) error) error {
	if name == "" {
		return unix.EBUSY
	}
	parent, base := path.Split(name)
	dir, err := f.open(parent, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(int(dir.Fd()), base)
}

func (f *folder) attributesAt(dir int, base string) (calls.Attributes, error) {
	var s unix.Statx_t
	err := unix.Statx(dir, base, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s)
	s.Uid, s.Gid = rootless.GuestOwner(s.Uid, s.Gid)
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	a := calls.Attributes{
		FileID: fileID{Inode: s.Ino, Born: nanoseconds(s.Btime)}, Mode: uint32(s.Mode), UID: s.Uid, GID: s.Gid, Links: s.Nlink,
		Size: int64(s.Size), Blocks: int64(s.Blocks), Accessed: nanoseconds(s.Atime), Modified: nanoseconds(s.Mtime), Changed: nanoseconds(s.Ctime),
	}
	if err == nil && f.moved.Load() {
		a.FileID = idAfterMove(dir, base, a)
	}
	if kindOf(a) == unix.S_IFREG {
		a.Links -= min(a.Links, f.opened.links(f.fileOf(a.FileID)))
	}
	return a, err
}

func (f *folder) attributesOf(file *os.File) (calls.Attributes, error) {
	return f.attributesAt(int(file.Fd()), "")
}

func kindOf(a calls.Attributes) uint32 { return a.Mode & unix.S_IFMT }

// openAny opens a regular file or a directory for its data, and anything else only as a path.
// It looks first, since opening a host's device or pipe could have effects.
func (f *folder) openAny(name string, wanted fileID) (*os.File, calls.Attributes, error) {
	found, err := f.open(name, unix.O_PATH)
	var a calls.Attributes
	if err == nil {
		a, err = f.attributesOf(found)
	}
	if wanted != (fileID{}) && (err == unix.ENOENT || err == unix.ENOTDIR || (err == nil && a.FileID != wanted)) {
		err = unix.ESTALE
	}
	if err != nil {
		_ = found.Close()
		return nil, a, err
	} else if kindOf(a) != unix.S_IFREG && kindOf(a) != unix.S_IFDIR {
		return found, a, nil
	}
	defer found.Close()
	flags := unix.O_RDONLY
	if kindOf(a) == unix.S_IFREG && !f.Host {
		flags = unix.O_RDWR
	}
	fd, err := unix.Open(hostfile.PathOf(found), flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, a, err
	}
	return os.NewFile(uintptr(fd), name), a, nil
}

func (f *folder) stat(name string) (calls.Attributes, error) {
	found, err := f.open(name, unix.O_PATH)
	if err != nil {
		return calls.Attributes{}, err
	}
	defer found.Close()
	return f.attributesOf(found)
}

func (f *folder) exists(name string) bool {
	_, err := f.stat(name)
	return err == nil
}

// walk visits what is in a directory, and if visit says so below that, each directory before its contents.
// It holds only a few names of each level, since a guest can make millions.
func (f *folder) walk(name string, visit func(name string, a calls.Attributes) (descend bool, err error)) error {
	dir, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == unix.ENOENT || err == unix.EXDEV {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	for err == nil {
		var children []string
		children, err = dir.Readdirnames(64)
		for i := 0; err == nil && i < len(children); i++ {
			if a, gone := f.attributesAt(int(dir.Fd()), children[i]); gone == nil {
				var descend bool
				if descend, err = visit(path.Join(name, children[i]), a); err == nil && descend && kindOf(a) == unix.S_IFDIR {
					err = f.walk(path.Join(name, children[i]), visit)
				}
			}
		}
		if len(children) == 0 && (err == io.EOF || errors.Is(err, unix.ENOENT)) {
			return nil
		}
	}
	return err
}

// errnoOf returns what a guest is told of an error.
func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok || err == nil {
		return errno
	}
	return unix.EIO
}
