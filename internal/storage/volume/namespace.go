package volume

import (
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// The methods in this file add, remove and move a volume's names. Their callers hold the folder's mu.

// changedLocked tells guests that what they remember of the directories may be wrong, if the changed file is one.
func (f *folder) changedLocked(file calls.Attributes) {
	if kindOf(file) == unix.S_IFDIR {
		f.layout.Add(1)
	}
}

// editParent is inParent for something that changes the directory. It counts the directory's growth, and marks it for the next sync.
func (f *folder) editParent(name string, edit func(dir int, base string) error) error {
	return f.inParent(name, func(dir int, base string) error {
		before, _ := f.attributesAt(dir, "") // It is open.
		f.shared.mark(calls.EntriesCounter(before.Inode))
		editErr := edit(dir, base)
		after, _ := f.attributesAt(dir, "")
		f.used += dataBytes(after) - dataBytes(before)
		f.dirty.add(parentOf(name), after)
		if entry, err := f.attributesAt(dir, base); err == nil {
			f.dirty.add(name, entry)
			f.shared.markFile(entry.FileID) // A guest may have seen a new file before it had its owner and its mode.
		}
		return editErr
	})
}

// createLocked makes a regular file, a directory, a named pipe, a socket, or a symbolic link to target, as the mode says.
func (f *folder) createLocked(name string, mode, uid, gid uint32, target string) error {
	kind := mode & unix.S_IFMT
	if kind == unix.S_IFIFO {
		f.hasNoPipes.Store(false)
	}
	return f.editParent(name, func(dir int, base string) error {
		parent, err := f.attributesAt(dir, "")
		if err != nil {
			return err
		}
		if _, err := f.attributesAt(dir, base); err == nil {
			return unix.EEXIST
		}
		if err := f.takeLocked(blockSize, func() error { return makeInode(dir, base, kind, target) }); err != nil {
			return err
		}
		f.notices.addEntry(name, withKind(unix.IN_CREATE, calls.Attributes{Mode: kind}), 0)
		if err := chownAt(dir, base, int(uid), int(gid)); err != nil {
			return err
		}
		if kind == unix.S_IFLNK {
			return nil
		}
		if kind == unix.S_IFDIR {
			mode |= parent.Mode & unix.S_ISGID
		}
		// This follows a link, but under mu nothing can have put one there.
		return unix.Fchmodat(dir, base, permissionsOf(mode, kind), 0)
	})
}

func makeInode(dir int, base string, kind uint32, target string) error {
	switch kind {
	case unix.S_IFDIR:
		return unix.Mkdirat(dir, base, 0o700)
	case unix.S_IFREG, unix.S_IFIFO, unix.S_IFSOCK:
		return unix.Mknodat(dir, base, kind|0o600, 0)
	case unix.S_IFLNK:
		return unix.Symlinkat(target, dir, base)
	}
	return unix.EPERM
}

// makeDirsLocked makes a directory and its parents, unless it is there.
func (f *folder) makeDirsLocked(name string, mode uint32) error {
	a, err := f.stat(name)
	if err == unix.ENOENT {
		if err := f.makeDirsLocked(parentOf(name), defaultDirMode); err != nil {
			return err
		}
		return f.createLocked(name, unix.S_IFDIR|mode, owner, owner, "")
	}
	if err != nil {
		return err
	}
	switch kindOf(a) {
	case unix.S_IFDIR:
		return nil
	case unix.S_IFLNK:
		return unix.ELOOP
	}
	return unix.ENOTDIR
}

// removeLocked does as rmdir if kind is S_IFDIR, and otherwise as unlink.
func (f *folder) removeLocked(name string, kind uint32) error {
	flags := 0
	if kind == unix.S_IFDIR {
		flags = unix.AT_REMOVEDIR
	}
	return f.editParent(name, func(dir int, base string) error {
		before, err := f.attributesAt(dir, base)
		if err != nil {
			return err
		}
		f.shared.beforeNameGoes(before)
		f.frozen.beforeUnlink(name, before.FileID)
		f.keepIfOpenLocked(dir, base, before)
		if err := unix.Unlinkat(dir, base, flags); err != nil {
			return err
		}
		f.unlinkedLocked(before)
		f.notices.addUnlinked(before)
		f.notices.addEntry(name, withKind(unix.IN_DELETE, before), 0)
		f.changedLocked(before)
		return nil
	})
}

func (f *folder) removeTreeLocked(name string) error {
	err := f.walk(name, func(child string, a calls.Attributes) (bool, error) {
		if kindOf(a) == unix.S_IFDIR {
			return false, f.removeTreeLocked(child)
		}
		return false, f.removeLocked(child, kindOf(a))
	})
	if err != nil {
		return err
	}
	return f.removeLocked(name, unix.S_IFDIR)
}

func (f *folder) linkLocked(name string, id fileID, to string) error {
	return f.inParent(name, func(dir int, base string) error {
		if a, err := f.attributesAt(dir, base); err != nil || a.FileID != id {
			return unix.ESTALE
		}
		f.shared.markFile(id)
		err := f.editParent(to, func(toDir int, toBase string) error {
			return f.takeLocked(blockSize, func() error { return unix.Linkat(dir, base, toDir, toBase, 0) })
		})
		if err != nil {
			return err
		}
		f.notices.addSelf(id, unix.IN_ATTRIB)
		f.notices.addEntry(to, unix.IN_CREATE, 0)
		return nil
	})
}

// renameLocked takes the flags of renameat2, of which it knows only RENAME_NOREPLACE.
func (f *folder) renameLocked(name, to string, flags uint32) error {
	if flags&^unix.RENAME_NOREPLACE != 0 {
		return unix.EINVAL
	}
	rename := func(dir int, base string) error {
		moved, err := f.attributesAt(dir, base)
		if err != nil {
			return err
		}
		if err := f.checkRenamedLengths(name, to, moved); err != nil {
			return err
		}
		f.shared.beforeNameGoes(moved)
		if kindOf(moved) == unix.S_IFDIR {
			f.shared.beforeDirectoryMoves(name)
		}
		defer f.changedLocked(moved)
		if err := f.moveInLocked(dir, base, moved.FileID, to, flags); err != nil {
			return err
		}
		f.frozen.afterRename(name, to, moved)
		f.notices.addRename(name, to, moved)
		return nil
	}
	if parentOf(name) == parentOf(to) {
		return f.inParent(name, rename) // moveInLocked counts that directory.
	}
	return f.editParent(name, rename)
}

// checkRenamedLengths refuses to move a directory where something in it would have too long a name to be counted or backed up.
func (f *folder) checkRenamedLengths(name, to string, moved calls.Attributes) error {
	growth := len(to) - len(name)
	if growth <= 0 || kindOf(moved) != unix.S_IFDIR {
		return nil
	}
	return f.walk(name, func(below string, _ calls.Attributes) (bool, error) {
		if len(below)+growth > calls.MaxPath {
			return false, unix.ENAMETOOLONG
		}
		return true, nil
	})
}

// moveInLocked gives the name to to a file that is counted already, in place of any file that has it.
func (f *folder) moveInLocked(dir int, base string, moved fileID, to string, flags uint32) error {
	return f.editParent(to, func(toDir int, toBase string) error {
		replaced, err := f.attributesAt(toDir, toBase)
		isTaken := err == nil
		replacesAnother := isTaken && replaced.FileID != moved
		if isTaken {
			f.shared.beforeNameGoes(replaced)
			f.frozen.beforeUnlink(to, replaced.FileID)
		}
		if replacesAnother {
			f.keepIfOpenLocked(toDir, toBase, replaced)
		}
		if err := unix.Renameat2(dir, base, toDir, toBase, uint(flags)); err != nil {
			return err
		}
		if replacesAnother {
			f.unlinkedLocked(replaced)
			f.notices.addUnlinked(replaced)
		}
		return nil
	})
}
