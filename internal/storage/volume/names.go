package volume

import (
	"cmp"
	"path"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
	"ramet/internal/sys/rootless"
)

// These change a folder's names. All need its mu.

// permissionsOf drops what could give rights to whoever runs a file on the host.
func permissionsOf(mode, kind uint32) uint32 {
	mode = rootless.HostMode(mode, kind)
	if kind == unix.S_IFDIR {
		return mode & (0o777 | unix.S_ISGID | unix.S_ISVTX)
	}
	return mode & 0o777
}

func chownAt(dir int, base string, uid, gid int) error {
	uid, gid = rootless.HostOwner(uid, gid)
	return unix.Fchownat(dir, base, uid, gid, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
}

func (f *folder) changedLocked(file calls.Attributes) {
	if kindOf(file) == unix.S_IFDIR {
		f.layout.Add(1)
	}
}

func (f *folder) createLocked(name string, mode, uid, gid uint32, target string) error {
	kind := mode & unix.S_IFMT
	return f.editIn(name, func(dir int, base string) error {
		parent, err := f.attributesAt(dir, "")
		if _, missing := f.attributesAt(dir, base); err != nil || missing == nil {
			return cmp.Or[error](err, unix.EEXIST)
		}
		err = f.takeLocked(block, func() error {
			switch kind {
			case unix.S_IFDIR:
				mode |= parent.Mode & unix.S_ISGID
				return unix.Mkdirat(dir, base, 0o700)
			case unix.S_IFREG:
				return unix.Mknodat(dir, base, unix.S_IFREG|0o600, 0)
			case unix.S_IFLNK:
				return unix.Symlinkat(target, dir, base)
			}
			return unix.EPERM
		})
		if err == nil {
			err = chownAt(dir, base, int(uid), int(gid))
		}
		if err == nil && kind != unix.S_IFLNK { // Under mu, nothing can have put a link there.
			err = unix.Fchmodat(dir, base, permissionsOf(mode, kind), 0)
		}
		return err
	})
}

func (f *folder) removeLocked(name string, isDirectory bool) error {
	return f.editIn(name, func(dir int, base string) error {
		before, err := f.attributesAt(dir, base)
		if err == nil {
			f.frozen.beforeUnlink(name, before.FileID)
			f.keepIfOpenLocked(dir, base, before)
			err = unix.Unlinkat(dir, base, map[bool]int{true: unix.AT_REMOVEDIR}[isDirectory])
		}
		if err == nil {
			f.unlinkedLocked(before)
			f.changedLocked(before)
		}
		return err
	})
}

func (f *folder) linkLocked(name string, id fileID, to string) error {
	return f.in(name, func(dir int, base string) error {
		if a, err := f.attributesAt(dir, base); err != nil || a.FileID != id {
			return unix.ESTALE
		}
		return f.editIn(to, func(toDir int, toBase string) error {
			return f.takeLocked(block, func() error { return unix.Linkat(dir, base, toDir, toBase, 0) })
		})
	})
}

func (f *folder) renameLocked(name, to string, flags uint32) error {
	if flags&^unix.RENAME_NOREPLACE != 0 {
		return unix.EINVAL
	}
	in := f.editIn
	if path.Dir(name) == path.Dir(to) {
		in = f.in // The move itself counts that directory.
	}
	return in(name, func(dir int, base string) error {
		moved, err := f.attributesAt(dir, base)
		if longer := len(to) - len(name); err == nil && longer > 0 && kindOf(moved) == unix.S_IFDIR {
			// What has too long a name could be neither counted nor backed up.
			err = f.walk(name, func(below string, _ calls.Attributes) (bool, error) {
				return true, map[bool]error{true: unix.ENAMETOOLONG}[len(below)+longer > calls.MaxPath]
			})
		}
		if err != nil {
			return err
		}
		defer f.changedLocked(moved)
		if err := f.moveInLocked(dir, base, moved.FileID, to, flags); err != nil {
			return err
		}
		f.frozen.afterRename(name, to, moved)
		return nil
	})
}

// moveInLocked gives a name to a file that is counted already.
func (f *folder) moveInLocked(dir int, base string, moved fileID, to string, flags uint32) error {
	return f.editIn(to, func(toDir int, toBase string) error {
		replaced, missing := f.attributesAt(toDir, toBase)
		if missing == nil {
			f.frozen.beforeUnlink(to, replaced.FileID)
		}
		if missing == nil && replaced.FileID != moved {
			f.keepIfOpenLocked(toDir, toBase, replaced)
		}
		err := unix.Renameat2(dir, base, toDir, toBase, uint(flags))
		if err == nil && missing == nil && replaced.FileID != moved {
			f.unlinkedLocked(replaced)
		}
		return err
	})
}
