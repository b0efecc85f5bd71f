package volume

import (
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// Each name takes a block of a volume's size, and each file its length in whole blocks, holes included.
// So does a directory, beyond its first block, since most file systems never shrink one.
const blockSize = 4096

// notCounted is a folder's used bytes until its first change or description after a start.
const notCounted = -1

func roundToBlocks(length int64) int64 { return (length + blockSize - 1) / blockSize * blockSize }

func dataBytes(a calls.Attributes) int64 {
	switch kindOf(a) {
	case unix.S_IFREG:
		return roundToBlocks(a.Size)
	case unix.S_IFDIR:
		return max(0, roundToBlocks(a.Size)-blockSize)
	}
	return 0
}

// change runs something under f.mu that may take or free room.
func (f *folder) change(run func() error) error {
	if f.Host {
		return unix.EROFS
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone {
		return unix.ESTALE
	}
	if err := f.countLocked(); err != nil {
		return err
	}
	defer func() { f.lastUsed.Store(f.used) }()
	defer f.notices.publish()
	defer f.shared.publish()
	return run()
}

// DiskHeldBy is a fairshare.Measure. A volume counts once it has been changed or described since the server's start.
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
	root, _ := f.stat("") // The walk reports a root that cannot be read.
	total := dataBytes(root) + f.removedBytes()
	linked := make(map[uint64]bool)
	hasPipes := false
	err := f.walk("", func(_ string, a calls.Attributes) (bool, error) {
		total += blockSize
		hasPipes = hasPipes || kindOf(a) == unix.S_IFIFO
		if !linked[a.Inode] {
			total += dataBytes(a)
		}
		if a.Links > 1 && kindOf(a) == unix.S_IFREG {
			linked[a.Inode] = true
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	f.hasNoPipes.Store(!hasPipes)
	f.used = total
	f.lastUsed.Store(total)
	return nil
}

func (f *folder) freeLocked() int64 { return max(0, min(int64(f.SizeMiB)<<20-f.used, f.diskLeft())) }

// takeLocked runs something that takes room, or with a negative number frees some.
func (f *folder) takeLocked(bytes int64, run func() error) error {
	if bytes > 0 && bytes > f.freeLocked() {
		return unix.ENOSPC
	}
	if err := run(); err != nil {
		return err
	}
	f.used += bytes
	return nil
}

// unlinkedLocked accounts for a name that has gone. A file that is still open counts until it is closed.
func (f *folder) unlinkedLocked(before calls.Attributes) {
	f.used -= blockSize
	isDir := kindOf(before) == unix.S_IFDIR
	if hasOtherNames := !isDir && before.Links != 1; hasOtherNames {
		return
	}
	delete(f.dirty.names, before.FileID)
	if isDir || !f.isHeldLocked(before.FileID) {
		f.used -= dataBytes(before)
	}
}

func (f *folder) status() Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Host {
		_ = f.countLocked() // Its next change reports the error.
	}
	return Status{Record: f.Record, UsedBytes: max(0, f.used)}
}
