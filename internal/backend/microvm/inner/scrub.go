package inner

import (
	"errors"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
)

// scrub has a helper discard all that its disk holds of deleted files. That goes to the helper's own layer.
func scrub() error {
	// The mount replays the journal, and frees the files that were open with no name.
	if err := mountDisk(control.OwnDisk, diskDir, "ext4", noPrograms|unix.MS_NOATIME, ""); err != nil {
		return err
	}
	err := discardUnused(diskDir)
	return errors.Join(err, os.NewSyscallError("umount", unix.Unmount(diskDir, 0)))
}

// discardUnused discards an ext4's free blocks, and its journal, which has old versions of directories.
func discardUnused(dir string) error {
	const (
		trim           = 0xc0185879 // FITRIM
		checkpoint     = 0x4004662b // EXT4_IOC_CHECKPOINT
		discardJournal = 1
	)
	disk, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer disk.Close()
	// A block is free only once that is committed.
	if err := unix.Syncfs(int(disk.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	all := struct{ start, length, minLength uint64 }{length: math.MaxUint64}
	if err := ioctl(disk, trim, unsafe.Pointer(&all)); err != nil {
		return err
	}
	return ioctl(disk, checkpoint, unsafe.Pointer(new(uint32(discardJournal))))
}
