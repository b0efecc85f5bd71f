package safetar

import (
	"archive/tar"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
)

// directories are those that a tar names. Each stays writable until the end, and then gets its mode and its time.
type directories struct {
	root *os.Root
	// topIsNew says that the target was made for this tar. Otherwise it keeps its mode, since it may be a home or /tmp.
	topIsNew bool
	pending  map[string]attributes
}

type attributes struct {
	mode     fs.FileMode
	modified time.Time
}

const ownersRights = 0o700

// open makes a directory, or lets its owner write in one that is there.
func (d *directories) open(name string, header *tar.Header) error {
	wanted := attributes{mode: keptMode(header.FileInfo().Mode()), modified: header.ModTime}
	if name == "." {
		return d.openTop(wanted)
	}
	old, err := d.root.Lstat(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && d.isSystemLink(name, old) {
		return nil
	}
	if err := d.makeWritable(name, old, wanted.mode); err != nil {
		return err
	}
	d.pending[name] = wanted
	return nil
}

// isSystemLink reports whether a tar that is unpacked at / has met a link to a directory. Such a link stays, as /lib must.
func (d *directories) isSystemLink(name string, old fs.FileInfo) bool {
	if old.Mode().Type() != fs.ModeSymlink || d.root.Name() != "/" {
		return false
	}
	followed, err := d.root.Stat(name)
	return err == nil && followed.IsDir()
}

// makeWritable puts a directory that its owner can write in at a name. old is what has the name now, or nil.
func (d *directories) makeWritable(name string, old fs.FileInfo, mode fs.FileMode) error {
	if old == nil {
		return d.create(name, mode)
	}
	if !old.IsDir() {
		if err := d.root.Remove(name); err != nil {
			return err
		}
		return d.create(name, mode)
	}
	if old.Mode()&ownersRights == ownersRights {
		return nil
	}
	return d.root.Chmod(name, old.Mode()|ownersRights)
}

// create never shows others more than the final mode will.
func (d *directories) create(name string, mode fs.FileMode) error {
	if err := d.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return d.root.MkdirAll(name, mode.Perm()|ownersRights)
}

func (d *directories) openTop(wanted attributes) error {
	if _, seen := d.pending["."]; seen {
		return nil
	}
	if !d.topIsNew {
		top, err := d.root.Stat(".")
		if err != nil {
			return err
		}
		wanted.mode = top.Mode()
	}
	// If the target is another user's, or its file system has no modes, the entries say whether they can be written.
	if err := d.root.Chmod(".", wanted.mode|ownersRights); err == nil {
		d.pending["."] = wanted
	}
	return nil
}

// remove makes way for a file.
func (d *directories) remove(name string) error {
	err := d.root.Remove(name)
	if errors.Is(err, fs.ErrExist) {
		return errdefs.New(errdefs.Conflict, "a directory that is not empty has its name; remove that first")
	}
	if err == nil {
		delete(d.pending, name)
	}
	return err
}

// finish begins with the deepest, since a mode may close the way to them. It returns the first error.
func (d *directories) finish() (first error) {
	depth := func(name string) int {
		if name == "." {
			return -1
		}
		return strings.Count(name, "/")
	}
	deepestFirst := func(a, b string) int { return cmp.Compare(depth(b), depth(a)) }
	for _, name := range slices.SortedFunc(maps.Keys(d.pending), deepestFirst) {
		wanted := d.pending[name]
		timeErr := d.root.Chtimes(name, wanted.modified, wanted.modified)
		modeErr := d.root.Chmod(name, wanted.mode)
		if first == nil {
			first = errors.Join(timeErr, modeErr)
		}
	}
	return first
}
