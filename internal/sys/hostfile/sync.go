package hostfile

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Sync waits until a file or a directory is on the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// SyncFileSystem waits until all that has been written to a directory's file system is on the disk.
func SyncFileSystem(dir string) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer opened.Close()
	if err := unix.Syncfs(int(opened.Fd())); err != nil {
		return err
	}
	return opened.Sync() // Unlike syncfs, it fails on a file system that has been shut down.
}

// Replace makes or replaces a private file, so that a power cut leaves all of the old one or all of the new.
func Replace(path string, data []byte) error {
	return ReplaceVia(filepath.Join(filepath.Dir(path), ".new-"), path, data)
}

// ReplaceVia is Replace for a caller that clears up after a crash. The path of the temporary file begins with draftPrefix.
func ReplaceVia(draftPrefix, path string, data []byte) error {
	draft, err := os.CreateTemp(filepath.Split(draftPrefix))
	if err != nil {
		return err
	}
	if err := writeAndClose(draft, data); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return Sync(filepath.Dir(path))
}

func writeAndClose(file *os.File, data []byte) error {
	if _, err := file.Write(data); err != nil {
		return errors.Join(err, file.Close())
	}
	syncErr := file.Sync()
	return errors.Join(syncErr, file.Close())
}
