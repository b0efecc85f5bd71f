// Package hostfile handles the host's files by descriptor, and makes them last.
package hostfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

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

// Sync waits until a file or a directory is on the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// Replace makes or replaces a private file, so that a power cut leaves all of the old one or all of the new.
func Replace(path string, data []byte) error {
	return ReplaceVia(filepath.Join(filepath.Dir(path), ".new-"), path, data)
}

// ReplaceVia is Replace for a caller that clears up after a crash, which can leave a file whose path begins with draft.
func ReplaceVia(draft, path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Split(draft))
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return Sync(filepath.Dir(path))
}
