package hostfile

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// PathOf returns a path that leads to an open file, even one without a name.
func PathOf(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// LostAndFound is the directory at the root of a file system in which fsck puts the files that it has recovered.
// Any folder of the data directory may be such a root, and nothing may take this directory for a leftover.
const LostAndFound = "lost+found"

// Nameless returns an empty file that is freed with its last descriptor.
// Where the file system allows, it can be linked later.
func Nameless(dir string) (*os.File, error) {
	fd, err := unix.Open(dir, unix.O_RDWR|unix.O_TMPFILE|unix.O_CLOEXEC, 0o600)
	if err == nil {
		return os.NewFile(uintptr(fd), dir), nil
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// IDAttribute is the one extended attribute of a host's files that a backup keeps. Package volume says what it holds.
const IDAttribute = "user.ramet.id"
