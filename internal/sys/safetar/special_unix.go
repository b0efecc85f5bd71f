//go:build unix

package safetar

import (
	"archive/tar"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// withoutWaiting is the flag with which the open of a named pipe returns at once.
const withoutWaiting = syscall.O_NONBLOCK

// linkedInode identifies a file that has several names.
func linkedInode(info fs.FileInfo) (id inode, linked bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{uint64(stat.Dev), stat.Ino}, stat.Nlink > 1 //nolint:unconvert // Its type differs between systems.
}

func makeSymlink(parent *os.Root, name string, header *tar.Header) error {
	if err := parent.Symlink(header.Linkname, name); err != nil {
		return err
	}
	dir, err := parent.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	modified, err := unix.TimeToTimespec(header.ModTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(int(dir.Fd()), name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
