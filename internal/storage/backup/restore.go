package backup

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"ramet/internal/sys/hostfile"
)

// Unfinished is the folder that a data directory has while it is being restored. A server refuses to start beside it.
const Unfinished = "restoring"

// Restore fills a directory that is empty or missing. Once it has returned, the data survives a power cut.
// After an error the directory is empty, and nothing else has been touched.
func Restore(from io.Reader, dir string) error {
	if err := prepareTarget(dir); err != nil {
		return err
	}
	work := filepath.Join(dir, Unfinished)
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	if err := unpack(from, work); err != nil {
		return errors.Join(err, os.RemoveAll(work))
	}
	moved, err := moveUp(work, dir)
	if err != nil {
		// work goes last, so that a part of a backup never looks like a whole data directory.
		return errors.Join(err, removeAll(append(moved, work)))
	}
	return nil
}

func prepareTarget(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != hostfile.LostAndFound }) {
		return fmt.Errorf("%s is not empty; a backup is restored only into a new data directory", dir)
	}
	return os.Chmod(dir, 0o700)
}

func unpack(from io.Reader, work string) error {
	root, err := os.OpenRoot(work)
	if err != nil {
		return err
	}
	defer root.Close()
	r := restorer{root: root, dirs: map[string]*tar.Header{".": nil}}
	if err := r.read(from); err != nil {
		return fmt.Errorf("the backup cannot be restored: %w", err)
	}
	return nil
}

// moveUp moves all from work into dir, and removes work only when that is on the disk. It returns what it has moved, also with an error.
func moveUp(work, dir string) (moved []string, err error) {
	entries, err := os.ReadDir(work)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		target := filepath.Join(dir, entry.Name())
		if err := os.Rename(filepath.Join(work, entry.Name()), target); err != nil {
			return moved, err
		}
		moved = append(moved, target)
	}
	if err := hostfile.SyncFileSystem(dir); err != nil {
		return moved, err
	}
	if err := os.Remove(work); err != nil {
		return moved, err
	}
	return moved, hostfile.Sync(dir) // Otherwise a power cut would make it unfinished again.
}

// removeAll removes trees in order, and stops at the first error.
func removeAll(paths []string) error {
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return nil
}
