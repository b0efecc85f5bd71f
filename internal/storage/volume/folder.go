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

// folder is a volume's directory on the host. Its methods take the names that isClean accepts, and return bare errnos.
type folder struct {
	// Record is constant, but for SizeMiB. That is written under Service.changing and mu.
	Record
	path string
	// diskLeft returns how much more the volume's project may store, and hostDiskLeft how much the host can spare.
	diskLeft     func() int64
	hostDiskLeft func() int64
	opened       *openFiles
	// layout is the value of calls.Results.Layout. It is raised after the change.
	layout atomic.Int64
	// moved is set once the volume's files carry their ids as extended attributes.
	moved atomic.Bool
	// hasNoPipes is set while the volume is known to have no named pipe.
	hasNoPipes atomic.Bool

	// lastUsed is the value of used after the last change, for whoever cannot wait for mu.
	lastUsed atomic.Int64

	// mu is held for every change, which keeps used exact and appends whole.
	mu sync.Mutex
	// used is the bytes that count against the volume's size, or notCounted.
	used int64
	pins map[fileID]*pin
	// gone is set once the volume has been deleted, or has left this node.
	gone    bool
	dirty   dirtySet
	shared  sharedTables
	notices notices
	// held is set throughout a backup, and frozen while the backup reads this volume.
	held   bool
	frozen *frozen

	// syncing makes a sync wait for the one that has taken over its changes.
	syncing sync.Mutex
}

// isClean accepts a path from the root that has no empty, . or .. part. The root itself is empty.
func isClean(name string) bool {
	return len(name) <= calls.MaxPath && !strings.ContainsRune(name, 0) && path.Clean("/"+name) == "/"+name
}

// parentOf returns the directory of a clean name. The root is its own parent.
func parentOf(name string) string { return path.Dir("/" + name)[1:] }

// open follows no link, and crosses no mount. With O_PATH, the last part may be a link.
func (f *folder) open(name string, flags int) (*os.File, error) {
	root, err := f.openRoot()
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	fd, err := openBeneath(root, name, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (f *folder) openRoot() (fd int, err error) {
	fd, err = unix.Open(f.path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, unix.ESTALE
	}
	return fd, nil
}

func openBeneath(root int, name string, flags int) (fd int, err error) {
	return unix.Openat2(root, "./"+name, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// inParent opens the directory that holds a name, and lends it to use with the last part of the name.
func (f *folder) inParent(name string, use func(dir int, base string) error) error {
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

// attributesAt describes a name in a directory as a guest is to see it, or with no name the descriptor itself.
func (f *folder) attributesAt(dir int, base string) (calls.Attributes, error) {
	var s unix.Statx_t
	err := unix.Statx(dir, base, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s)
	if err != nil {
		return calls.Attributes{}, err
	}
	uid, gid := rootless.GuestOwner(s.Uid, s.Gid)
	a := calls.Attributes{
		FileID:   fileID{Inode: s.Ino, Born: nanoseconds(s.Btime)},
		Mode:     uint32(s.Mode),
		UID:      uid,
		GID:      gid,
		Links:    s.Nlink,
		Size:     int64(s.Size),
		Blocks:   int64(s.Blocks),
		Accessed: nanoseconds(s.Atime),
		Modified: nanoseconds(s.Mtime),
		Changed:  nanoseconds(s.Ctime),
	}
	if f.moved.Load() {
		a.FileID = idAfterMove(dir, base, a)
	}
	if kindOf(a) == unix.S_IFREG { // The links that keep a removed file for its machines are no names on the volume.
		a.Links -= min(a.Links, f.opened.links(f.fileOf(a.FileID)))
	}
	return a, nil
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

func (f *folder) attributesOf(file *os.File) (calls.Attributes, error) {
	return f.attributesAt(int(file.Fd()), "")
}

func kindOf(a calls.Attributes) uint32 { return a.Mode & unix.S_IFMT }

// hasContent reports whether a file is a regular one or a directory.
func hasContent(a calls.Attributes) bool {
	return kindOf(a) == unix.S_IFREG || kindOf(a) == unix.S_IFDIR
}

// openAny opens a regular file or a directory for its data, and anything else only as a path.
// It looks first, since opening a host's device or pipe could have effects.
func (f *folder) openAny(name string, wanted fileID) (*os.File, calls.Attributes, error) {
	found, a, err := f.openPath(name, wanted)
	if err != nil || !hasContent(a) {
		return found, a, err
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

// openPath opens a name with O_PATH. Unless wanted is zero, it returns ESTALE if the name no longer leads to that file.
func (f *folder) openPath(name string, wanted fileID) (*os.File, calls.Attributes, error) {
	isKnown := wanted != fileID{}
	found, err := f.open(name, unix.O_PATH)
	if isKnown && (err == unix.ENOENT || err == unix.ENOTDIR) {
		err = unix.ESTALE
	}
	if err != nil {
		return nil, calls.Attributes{}, err
	}
	a, err := f.attributesOf(found)
	if err == nil && isKnown && a.FileID != wanted {
		err = unix.ESTALE
	}
	if err != nil {
		_ = found.Close() // It is only a path.
		return nil, calls.Attributes{}, err
	}
	return found, a, nil
}

// visitor is given each name of a walk, and says whether to walk below it.
type visitor func(name string, a calls.Attributes) (descend bool, err error)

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

func (f *folder) readLink(name string) (target string, err error) {
	err = f.inParent(name, func(dir int, base string) error {
		buffer := make([]byte, unix.PathMax)
		length, err := unix.Readlinkat(dir, base, buffer)
		target = string(buffer[:max(length, 0)])
		return err
	})
	return target, err
}

// walk visits what is in a directory, each directory before its contents. It passes over what goes meanwhile.
// It holds only a few names of each level, since a guest can make millions.
func (f *folder) walk(name string, visit visitor) error {
	dir, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == unix.ENOENT || err == unix.EXDEV {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		children, err := dir.Readdirnames(64)
		if len(children) == 0 && (err == io.EOF || errors.Is(err, unix.ENOENT)) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, base := range children {
			a, err := f.attributesAt(int(dir.Fd()), base)
			if err != nil {
				continue
			}
			if err := f.walkChild(path.Join(name, base), a, visit); err != nil {
				return err
			}
		}
	}
}

func (f *folder) walkChild(name string, a calls.Attributes, visit visitor) error {
	descend, err := visit(name, a)
	if err != nil || !descend || kindOf(a) != unix.S_IFDIR {
		return err
	}
	return f.walk(name, visit)
}
