package volume

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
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

// Files is a volume as callers see it without a sandbox. Paths begin at its root, and no link is followed.
type Files struct {
	folder *folder
	// unsynced leaves it to the caller to wait for the disk.
	unsynced bool
}

const (
	owner = rootless.VolumeOwner
	// MaxListed bounds a list.
	MaxListed = 100_000
)

// Files finds a volume.
func (s *Service) Files(project, name string) (Files, error) {
	f, err := s.find(project, name)
	return Files{folder: f}, err
}

// at runs something on a caller's path, and explains its error.
func at(name string, run func(clean string) error) error {
	clean := path.Clean("/" + name)[1:]
	if !isClean(clean) || slices.Contains(strings.Split(name, "/"), "..") {
		return errdefs.Field("path", "must have at most %d bytes, and no .. or NUL", calls.MaxPath)
	}
	return explain("/"+clean, run(clean))
}

func explain(name string, err error) error {
	errno, known := errors.AsType[unix.Errno](err)
	switch {
	case !known:
		return err
	case errno == unix.ENOENT || errno == unix.ESTALE:
		return errdefs.New(errdefs.NotFound, "%.200s: no such file or directory", name)
	case errno == unix.ENOSPC:
		return errdefs.New(errdefs.NoSpace, "%.200s: the volume, or the host's disk, is full", name)
	case errno == unix.EROFS:
		return errHostFolder
	case errno == unix.ELOOP:
		return errdefs.New(errdefs.Invalid, "%.200s: it is, or leads through, a symbolic link", name)
	case errno == unix.EBUSY:
		return errdefs.New(errdefs.Invalid, "this cannot be done to a volume's root")
	case errno == unix.EEXIST || errno == unix.ENOTEMPTY:
		return errdefs.New(errdefs.Conflict, "%.200s: %v", name, errno)
	case slices.Contains([]unix.Errno{unix.EISDIR, unix.ENOTDIR, unix.EINVAL, unix.ENAMETOOLONG, unix.EXDEV}, errno):
		return errdefs.New(errdefs.Invalid, "%.200s: %v", name, errno)
	}
	return err
}

var fileTypes = map[uint32]guest.FileType{unix.S_IFREG: "file", unix.S_IFDIR: "directory", unix.S_IFLNK: "symlink"}

func (v Files) describe(name string, a calls.Attributes) guest.FileInfo {
	info := guest.FileInfo{
		Path: "/" + name, Type: cmp.Or(fileTypes[kindOf(a)], "other"), Size: a.Size, Mode: a.Mode & 0o7777,
		Owner: strconv.Itoa(int(a.UID)), Group: strconv.Itoa(int(a.GID)), ModifiedAt: time.Unix(0, a.Modified).UTC(),
		Details: guest.Details{AccessedAt: time.Unix(0, a.Accessed).UTC(), ChangedAt: time.Unix(0, a.Changed).UTC()},
	}
	if kindOf(a) == unix.S_IFLNK {
		_ = v.folder.in(name, func(dir int, base string) error { // It may have gone.
			target := make([]byte, unix.PathMax)
			n, err := unix.Readlinkat(dir, base, target)
			info.Target = string(target[:max(n, 0)])
			return err
		})
	}
	return info
}

// Stat describes a file.
func (v Files) Stat(name string) (info guest.FileInfo, err error) {
	err = at(name, func(name string) error {
		a, err := v.folder.stat(name)
		info = v.describe(name, a)
		return err
	})
	return info, err
}

// List describes what is in a directory, sorted by path.
func (v Files) List(name string, recursive bool) ([]guest.FileInfo, error) {
	return v.ListTo(name, map[bool]int{false: 1, true: calls.MaxPath}[recursive])
}

// ListTo is List, down to a depth.
func (v Files) ListTo(name string, depth int) (all []guest.FileInfo, err error) {
	err = at(name, func(top string) error {
		if _, err := v.folder.stat(top); err != nil {
			return err
		}
		const mostText = 64 << 20
		text := 0
		return v.folder.walk(top, func(name string, a calls.Attributes) (bool, error) {
			info := v.describe(name, a)
			if all, text = append(all, info), text+len(name)+len(info.Target); len(all) > MaxListed || text > mostText {
				return false, errdefs.New(errdefs.TooLarge, "the list has more than %d entries, or %d MiB of names", MaxListed, mostText>>20)
			}
			return strings.Count(name[len(top)+1:], "/")+1 < depth, nil
		})
	})
	slices.SortFunc(all, func(a, b guest.FileInfo) int { return cmp.Compare(a.Path, b.Path) })
	return all, err
}

// Read opens a regular file at an offset.
func (v Files) Read(name string, offset int64) (data io.ReadCloser, err error) {
	err = at(name, func(name string) error {
		file, a, err := v.folder.openAny(name, fileID{})
		if err != nil {
			return err
		} else if kindOf(a) != unix.S_IFREG {
			_ = file.Close()
			return cmp.Or(map[uint32]unix.Errno{unix.S_IFDIR: unix.EISDIR, unix.S_IFLNK: unix.ELOOP}[kindOf(a)], unix.EINVAL)
		}
		data = struct {
			io.Reader
			io.Closer
		}{io.NewSectionReader(file, offset, max(0, a.Size-offset)), file}
		return nil
	})
	return data, err
}

// edit changes some names, and returns once that would survive a power cut.
func (v Files) edit(name string, run func(clean string) error) error {
	return at(name, func(name string) error {
		if err := v.folder.change(func() error { return run(name) }); err != nil {
			return err
		}
		if v.unsynced {
			return nil
		}
		return v.folder.syncUpwards(name)
	})
}

func (f *folder) makeDirsLocked(name string, mode uint32) error {
	a, err := f.stat(name)
	if err == unix.ENOENT {
		if err = f.makeDirsLocked(path.Dir("/" + name)[1:], 0o755); err == nil {
			err = f.createLocked(name, unix.S_IFDIR|mode, owner, owner, "")
		}
	} else if err == nil && kindOf(a) != unix.S_IFDIR {
		err = map[bool]error{false: unix.ENOTDIR, true: unix.ELOOP}[kindOf(a) == unix.S_IFLNK]
	}
	return err
}

// MakeDir makes a directory and its parents, unless it is there.
func (v Files) MakeDir(name string, mode *uint32) (guest.FileInfo, error) {
	if err := v.edit(name, func(name string) error { return v.folder.makeDirsLocked(name, *cmp.Or(mode, new(uint32(0o755)))) }); err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

// Move renames a file or a directory.
func (v Files) Move(name, destination string) (guest.FileInfo, error) {
	err := at(name, func(from string) error {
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
		defer v.folder.changedLocked(a)
		return setAttributes(file, kindOf(a), calls.Arguments{
			Changes: calls.SetUID | calls.SetGID | calls.SetMode, UID: *cmp.Or(uid, &a.UID), GID: *cmp.Or(gid, &a.GID), Mode: *cmp.Or(mode, &a.Mode),
		})
	})
	if err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

// Remove removes a file or an empty directory, or if recursive any.
func (v Files) Remove(name string, recursive bool) error {
	return v.edit(name, func(name string) error {
		a, err := v.folder.stat(name)
		if err != nil || kindOf(a) != unix.S_IFDIR || !recursive || name == "" {
			return cmp.Or(err, v.folder.removeLocked(name, kindOf(a) == unix.S_IFDIR))
		}
		return v.folder.removeTreeLocked(name)
	})
}

func (f *folder) removeTreeLocked(name string) error {
	err := f.walk(name, func(name string, a calls.Attributes) (bool, error) {
		if kindOf(a) == unix.S_IFDIR {
			return false, f.removeTreeLocked(name)
		}
		return false, f.removeLocked(name, false)
	})
	return cmp.Or(err, f.removeLocked(name, true))
}

// Write makes or replaces a file, and makes its parents. On an error the old content stays.
func (v Files) Write(name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	return v.write(&incoming{folder: v.folder}, name, mode, data)
}

// WriteNew is Write, but refuses a name that is taken by the time that the data has come.
func (v Files) WriteNew(name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	return v.write(&incoming{folder: v.folder, exclusive: true}, name, mode, data)
}

func (v Files) write(in *incoming, name string, mode *uint32, data io.Reader) (guest.FileInfo, error) {
	f := v.folder
	defer in.discard()
	err := at(name, func(name string) (err error) {
		if err := in.take(block); err != nil {
			return err
		} else if in.file, err = os.CreateTemp(filepath.Dir(f.path), "incoming-"); err != nil {
			return err
		} else if _, err := io.CopyBuffer(in, data, make([]byte, 64<<10)); err != nil {
			return err
		}
		if v.unsynced && !f.exists(name) {
			return nil
		}
		in.synced = true
		return in.file.Sync()
	})
	if err == nil {
		err = v.edit(name, func(name string) error { return in.placeLocked(name, mode) })
	}
	if err != nil {
		return guest.FileInfo{}, err
	}
	return v.Stat(name)
}

// incoming is a file that lies beside its volume until it is whole, and counts against that meanwhile.
type incoming struct {
	folder        *folder
	file          *os.File
	length, taken int64
	exclusive     bool
	synced        bool
}

func (in *incoming) take(bytes int64) error {
	return in.folder.change(func() error {
		return in.folder.takeLocked(bytes, func() error {
			in.taken += bytes
			return nil
		})
	})
}

func (in *incoming) Write(data []byte) (int, error) {
	in.length += int64(len(data))
	if err := in.take(block + blocksFor(in.length) - in.taken); err != nil {
		return 0, err
	}
	return in.file.Write(data)
}

// placeLocked keeps the owner and the mode of a file that it replaces.
func (in *incoming) placeLocked(name string, mode *uint32) error {
	old, err := in.folder.stat(name)
	if err == nil && in.exclusive {
		return unix.EEXIST
	}
	if err == nil && !in.synced { // The name has been taken while the data came.
		if err := in.file.Sync(); err != nil {
			return err
		}
	}
	if err == nil && kindOf(old) == unix.S_IFDIR {
		return unix.EISDIR
	} else if err != nil || kindOf(old) != unix.S_IFREG {
		old.Mode, old.UID, old.GID = 0o644, owner, owner
	}
	err = errors.Join(chownAt(int(in.file.Fd()), "", int(old.UID), int(old.GID)), in.file.Chmod(os.FileMode(permissionsOf(*cmp.Or(mode, &old.Mode), unix.S_IFREG))))
	if err = cmp.Or(err, in.folder.makeDirsLocked(path.Dir("/" + name)[1:], 0o755)); err == nil {
		err = in.folder.moveInLocked(unix.AT_FDCWD, in.file.Name(), fileID{}, name, 0)
	}
	if err == nil {
		in.taken = 0
	}
	return err
}

func (in *incoming) discard() {
	if in.file != nil {
		_, _ = in.file.Close(), os.Remove(in.file.Name()) // It has been synced and moved, or is of no use.
	}
	_ = in.take(-in.taken) // The volume may have gone.
}
