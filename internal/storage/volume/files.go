package volume

import (
	"cmp"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/rootless"
)

// Files is a volume as the API sees it, without a sandbox. Paths begin at the volume's root, and no link is followed.
// A change that has returned survives a power cut.
type Files struct {
	folder *folder
	// unsynced leaves it to the caller to wait for the disk.
	unsynced bool
}

// What the API makes has this owner and these modes, unless the caller says otherwise.
const (
	owner           = rootless.VolumeOwner
	defaultFileMode = 0o644
	defaultDirMode  = 0o755
)

// A list has at most MaxListed entries, whose names and link targets take at most maxListedBytes.
const (
	MaxListed      = 100_000
	maxListedBytes = 64 << 20
)

// Files finds a volume.
func (s *Service) Files(project, name string) (Files, error) {
	f, err := s.find(project, name)
	return Files{folder: f}, err
}

// withCleanPath runs something on the clean form of a caller's path, and explains its error.
func withCleanPath(name string, run func(clean string) error) error {
	clean := path.Clean("/" + name)[1:]
	if !isClean(clean) || slices.Contains(strings.Split(name, "/"), "..") {
		return errdefs.Field("path", "must have at most %d bytes, and no .. or NUL", calls.MaxPath)
	}
	return explain("/"+clean, run(clean))
}

// explain turns an errno into an error for the API's caller.
func explain(name string, err error) error {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT, unix.ESTALE:
		return errdefs.New(errdefs.NotFound, "%.200s: no such file or directory", name)
	case unix.ENOSPC:
		return errdefs.New(errdefs.NoSpace, "%.200s: the volume, or the host's disk, is full", name)
	case unix.EROFS:
		return errHostFolder
	case unix.ELOOP:
		return errdefs.New(errdefs.Invalid, "%.200s: it is, or leads through, a symbolic link", name)
	case unix.EBUSY:
		return errdefs.New(errdefs.Invalid, "this cannot be done to a volume's root")
	case unix.EEXIST, unix.ENOTEMPTY:
		return errdefs.New(errdefs.Conflict, "%.200s: %v", name, errno)
	case unix.EISDIR, unix.ENOTDIR, unix.EINVAL, unix.ENAMETOOLONG, unix.EXDEV:
		return errdefs.New(errdefs.Invalid, "%.200s: %v", name, errno)
	}
	return err
}

var fileTypes = map[uint32]guest.FileType{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink"}

func (v Files) describe(name string, a calls.Attributes) guest.FileInfo {
	info := guest.FileInfo{
		Path:       "/" + name,
		Type:       cmp.Or(fileTypes[kindOf(a)], "other"),
		Size:       a.Size,
		Mode:       a.Mode & 0o7777,
		Owner:      strconv.Itoa(int(a.UID)),
		Group:      strconv.Itoa(int(a.GID)),
		ModifiedAt: time.Unix(0, a.Modified).UTC(),
		Details:    guest.Details{AccessedAt: time.Unix(0, a.Accessed).UTC(), ChangedAt: time.Unix(0, a.Changed).UTC()},
	}
	if kindOf(a) == unix.S_IFLNK {
		info.Target, _ = v.folder.readLink(name) // It may have gone.
	}
	return info
}

// Stat describes a file.
func (v Files) Stat(name string) (info guest.FileInfo, err error) {
	err = withCleanPath(name, func(name string) error {
		a, err := v.folder.stat(name)
		info = v.describe(name, a)
		return err
	})
	return info, err
}

// List describes what is in a directory, sorted by path.
func (v Files) List(name string, recursive bool) ([]guest.FileInfo, error) {
	if recursive {
		return v.ListTo(name, calls.MaxPath)
	}
	return v.ListTo(name, 1)
}

// ListTo is List, down to a depth.
func (v Files) ListTo(name string, depth int) (all []guest.FileInfo, err error) {
	err = withCleanPath(name, func(top string) error {
		if _, err := v.folder.stat(top); err != nil {
			return err
		}
		listedBytes := 0
		return v.folder.walk(top, func(name string, a calls.Attributes) (bool, error) {
			info := v.describe(name, a)
			all = append(all, info)
			listedBytes += len(name) + len(info.Target)
			if len(all) > MaxListed || listedBytes > maxListedBytes {
				return false, errdefs.New(errdefs.TooLarge, "the list has more than %d entries, or %d MiB of names", MaxListed, maxListedBytes>>20)
			}
			level := strings.Count(name[len(top)+1:], "/") + 1
			return level < depth, nil
		})
	})
	slices.SortFunc(all, func(a, b guest.FileInfo) int { return cmp.Compare(a.Path, b.Path) })
	return all, err
}

// Read opens a regular file at an offset.
func (v Files) Read(name string, offset int64) (data io.ReadCloser, err error) {
	err = withCleanPath(name, func(name string) error {
		file, a, err := v.folder.openAny(name, fileID{})
		if err != nil {
			return err
		}
		if err := checkRegular(a); err != nil {
			_ = file.Close() // Nothing has been done with it.
			return err
		}
		data = readCloser{Reader: io.NewSectionReader(file, offset, max(0, a.Size-offset)), Closer: file}
		return nil
	})
	return data, err
}

type readCloser struct {
	io.Reader
	io.Closer
}

func checkRegular(a calls.Attributes) error {
	switch kindOf(a) {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	case unix.S_IFLNK:
		return unix.ELOOP
	}
	return unix.EINVAL
}

// edit changes some names, and returns once that would survive a power cut.
func (v Files) edit(name string, run func(clean string) error) error {
	return withCleanPath(name, func(name string) error {
		if err := v.folder.change(func() error { return run(name) }); err != nil {
			return err
		}
		if v.unsynced {
			return nil
		}
		return v.folder.syncUpwards(name)
	})
}

// MakeDir makes a directory and its parents, unless it is there.
func (v Files) MakeDir(name string, mode *uint32) (guest.FileInfo, error) {
	err := v.edit(name, func(name string) error { return v.folder.makeDirsLocked(name, valueOr(mode, defaultDirMode)) })
	if err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

func valueOr(given *uint32, otherwise uint32) uint32 {
	if given == nil {
		return otherwise
	}
	return *given
}

// Move renames a file or a directory.
func (v Files) Move(name, destination string) (guest.FileInfo, error) {
	err := withCleanPath(name, func(from string) error {
		if _, err := v.folder.stat(from); err != nil {
			return err
		}
		if err := v.edit(destination, func(to string) error { return v.folder.renameLocked(from, to, 0) }); err != nil {
			return err
		}
		return v.folder.syncUpwards(parentOf(from))
	})
	if err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(destination)
}

// Change sets those of a file's owner, group and mode that are not nil.
func (v Files) Change(name string, uid, gid, mode *uint32) (guest.FileInfo, error) {
	err := v.edit(name, func(name string) error {
		file, a, err := v.folder.openAny(name, fileID{})
		if err != nil {
			return err
		}
		defer file.Close()
		defer v.folder.notices.addFile(name, a.FileID, withKind(unix.IN_ATTRIB, a))
		return v.folder.setAttributesLocked(file, a, calls.Arguments{
			Changes: calls.SetUID | calls.SetGID | calls.SetMode,
			UID:     valueOr(uid, a.UID),
			GID:     valueOr(gid, a.GID),
			Mode:    valueOr(mode, a.Mode),
		})
	})
	if err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

// Remove removes a file or an empty directory, or if recursive any directory.
func (v Files) Remove(name string, recursive bool) error {
	return v.edit(name, func(name string) error {
		a, err := v.folder.stat(name)
		if err != nil {
			return err
		}
		if recursive && kindOf(a) == unix.S_IFDIR && name != "" {
			return v.folder.removeTreeLocked(name)
		}
		return v.folder.removeLocked(name, kindOf(a))
	})
}
