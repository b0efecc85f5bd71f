package executor

import (
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"github.com/containerd/continuity/fs"
)

// stubs are the files and directories that a root gets only because something is mounted there.
type stubs struct {
	root string
	// paths are within the root. A directory comes after all that is below it.
	paths []string
}

// findStubs must be called before the mount points are made.
func findStubs(root string, mounts []mount) stubs {
	var targets []string
	for _, m := range mounts {
		targets = append(targets, m.Target)
	}
	return findMissing(root, targets...)
}

// findMissing returns those of some paths and their parents that a root lacks.
func findMissing(root string, names ...string) stubs {
	s := stubs{root: root}
	for _, name := range names {
		resolved, err := fs.RootPath(root, name)
		if err != nil {
			continue // Whatever makes the path fails too, and says why.
		}
		for resolved != root && isMissing(resolved) {
			s.paths = append(s.paths, resolved[len(root):])
			resolved = path.Dir(resolved)
		}
	}
	slices.Sort(s.paths)
	slices.Reverse(s.paths)
	return s
}

func isMissing(name string) bool {
	_, err := os.Lstat(name)
	return errors.Is(err, os.ErrNotExist)
}

// remove leaves a stub in which the command has put something.
func (s stubs) remove() error {
	for _, name := range s.paths {
		resolved, err := resolveParent(s.root, name)
		if err != nil || !isEmpty(resolved) {
			continue
		}
		if err := removeKeepingTime(resolved); err != nil {
			return err
		}
	}
	return nil
}

func isEmpty(name string) bool {
	info, err := os.Lstat(name)
	if err != nil {
		return false
	}
	if !info.IsDir() {
		return info.Mode().IsRegular() && info.Size() == 0
	}
	entries, err := os.ReadDir(name)
	return err == nil && len(entries) == 0
}

// removeKeepingTime leaves the directory with the time that the command may have given it.
func removeKeepingTime(name string) error {
	parent, err := os.Stat(path.Dir(name))
	if err != nil {
		return err
	}
	if err := os.Remove(name); err != nil {
		return err
	}
	return os.Chtimes(path.Dir(name), time.Time{}, parent.ModTime())
}
