package volume

import (
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// Each name takes a block of a volume's size, and each file its length in whole blocks, holes included.
// So does a directory, beyond its first block, since most file systems never shrink one.
const block = 4096

func blocksFor(length int64) int64 { return (length + block - 1) / block * block }

func dataOf(a calls.Attributes) int64 {
	switch kindOf(a) {
	case unix.S_IFREG:
		return blocksFor(a.Size)
	case unix.S_IFDIR:
		return max(0, blocksFor(a.Size)-block)
	}
	return 0
}

// editIn is in, for something that changes the directory.
func (f *folder) editIn(name string, edit func(dir int, base string) error) error {
	return f.in(name, func(dir int, base string) error {
		before, _ := f.attributesAt(dir, "") // It is open.
		err := edit(dir, base)
		after, _ := f.attributesAt(dir, "")
		f.used += dataOf(after) - dataOf(before)
		f.dirty.add(parentOf(name), after)
		if entry, missing := f.attributesAt(dir, base); missing == nil {
			f.dirty.add(name, entry)
		}
		return err
	})
}

// change runs something that may take or give room, while nothing else does.
func (f *folder) change(run func() error) error {
	if f.Host {
		return unix.EROFS
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone {
		return unix.ESTALE
	} else if err := f.countLocked(); err != nil {
		return err
	}
	defer func() { f.lastUsed.Store(f.used) }()
	return run()
}

// DiskHeldBy is a share.Measure. A volume counts once it has been changed or described since the server's start.
func (s *Service) DiskHeldBy(project string) (total int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.folders {
		if f.Project == project {
			total += f.lastUsed.Load()
		}
	}
	return total, nil
}

// countLocked walks the volume once after each start, so that no crash can make the count wrong.
func (f *folder) countLocked() error {
	if f.used >= 0 {
		return nil
	}
	root, _ := f.stat("") // The walk says why not.
	total, seen := dataOf(root)+f.removedBytes(), make(map[uint64]bool)
	err := f.walk("", func(_ string, a calls.Attributes) (bool, error) {
		if total += block; !seen[a.Inode] {
			total += dataOf(a)
		}
		if a.Links > 1 && kindOf(a) == unix.S_IFREG {
			seen[a.Inode] = true
		}
		return true, nil
	})
	if err == nil {
		f.used = total
		f.lastUsed.Store(total)
	}
	return err
}

func (f *folder) freeLocked() int64 { return max(0, min(int64(f.SizeMiB)<<20-f.used, f.diskLeft())) }

// takeLocked runs something that takes room, or with a negative number gives some.
func (f *folder) takeLocked(bytes int64, run func() error) error {
	if bytes > 0 && bytes > f.freeLocked() {
		return unix.ENOSPC
	}
	err := run()
	if err == nil {
		f.used += bytes
	}
	return err
}

// unlinkedLocked accounts for a name that has gone. A file that is still open counts until it is closed.
func (f *folder) unlinkedLocked(before calls.Attributes) {
	if kindOf(before) == unix.S_IFDIR || before.Links == 1 {
		delete(f.dirty.names, before.FileID)
	}
	if f.used -= block; kindOf(before) == unix.S_IFDIR || (before.Links == 1 && !f.isHeldLocked(before.FileID)) {
		f.used -= dataOf(before)
	}
}

func (f *folder) status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Host {
		_ = f.countLocked() // Its next change reports the error.
	}
	return Status{f.Record, max(0, f.used)}
}
