package executor

import (
	"errors"
	"os"
	"path"
	"time"

	"github.com/containerd/continuity/fs"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
)

// destination is where an action works, and what it gives to the files that it makes.
type destination struct {
	root, path string
	// owner and time may be nil.
	owner *fscopy.User
	time  *time.Time
}

func applyActions(root string, actions []plan.Action) error {
	unix.Umask(0) // BuildKit's daemon has none.
	// All owners are looked up first, since an action may replace the files that name them.
	destinations := make([]destination, len(actions))
	for i, action := range actions {
		owner, err := lookUpOwner(action.Owner)
		if err != nil {
			return err
		}
		destinations[i] = destination{root: root, path: action.Path, owner: owner, time: action.Time}
	}
	for i, action := range actions {
		if err := destinations[i].apply(action); err != nil {
			return err
		}
	}
	return nil
}

func (d destination) apply(action plan.Action) error {
	switch {
	case action.Copy != nil:
		return d.copy(action.Copy)
	case action.MakeDir != nil:
		return d.makeDir(action.MakeDir)
	case action.MakeFile != nil:
		return d.makeFile(action.MakeFile)
	case action.Symlink != nil:
		return d.symlink(action.Symlink)
	case action.Remove != nil:
		return d.remove(action.Remove)
	}
	return errors.New("an action is empty")
}

// resolve follows the path's links within the root.
func (d destination) resolve() (string, error) {
	return fs.RootPath(d.root, path.Join("/", d.path))
}

// chown is an fscopy.Chowner.
func (d destination) chown(old *fscopy.User) (*fscopy.User, error) {
	if d.owner == nil {
		return old, nil
	}
	return d.owner, nil
}

func (d destination) setOwnerAndTime(name string) error {
	if err := fscopy.Chown(name, nil, d.chown); err != nil {
		return err
	}
	return fscopy.Utimes(name, d.time)
}

func (d destination) makeDir(action *plan.MakeDir) error {
	name, err := d.resolve()
	if err != nil {
		return err
	}
	mode := os.FileMode(action.Mode).Perm()
	if action.MakeParents {
		_, err := fscopy.MkdirAll(name, mode, d.chown, d.time)
		return err
	}
	err = os.Mkdir(name, mode)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return d.setOwnerAndTime(name)
}

func (d destination) makeFile(action *plan.MakeFile) error {
	name, err := d.resolve()
	if err != nil {
		return err
	}
	// What is there may be a device, or have other names.
	if err := unix.Unlink(name); err != nil && err != unix.ENOENT {
		return &os.PathError{Op: "replace", Path: name, Err: err}
	}
	if err := os.WriteFile(name, action.Data, os.FileMode(action.Mode).Perm()); err != nil {
		return err
	}
	return d.setOwnerAndTime(name)
}

func (d destination) symlink(action *plan.Symlink) error {
	name, err := d.resolve()
	if err != nil {
		return err
	}
	if err := os.Symlink(action.Target, name); err != nil {
		return err
	}
	return d.setOwnerAndTime(name)
}

func (d destination) remove(action *plan.Remove) error {
	names := []string{d.path}
	if action.Wildcard {
		var err error
		names, err = fscopy.ResolveWildcards(d.root, cleanKeepingEnd(d.path), false)
		if err != nil {
			return err
		}
	}
	for _, name := range names {
		resolved, err := resolveParent(d.root, name)
		if err != nil {
			return err
		}
		if resolved == d.root {
			return errors.New("the root cannot be removed")
		}
		if _, err := os.Lstat(resolved); err != nil && !action.AllowMissing {
			return err
		}
		if err := os.RemoveAll(resolved); err != nil {
			return err
		}
	}
	return nil
}

// resolveParent follows all of a path's links but the last, within a root.
func resolveParent(root, name string) (string, error) {
	dir, base := path.Split(path.Join("/", name))
	resolved, err := fs.RootPath(root, dir)
	return path.Join(resolved, base), err
}
