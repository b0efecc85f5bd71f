package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/containerd/continuity/fs"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
)

// cleanKeepingEnd makes a path clean and absolute. A last "/" or "/." stays, since it tells a copy that the path is a directory.
func cleanKeepingEnd(name string) string {
	clean := path.Join("/", name)
	for _, end := range []string{"/.", "/"} {
		if strings.HasSuffix(name, end) {
			return strings.TrimSuffix(clean, "/") + end
		}
	}
	return clean
}

func (d destination) copy(action *plan.Copy) error {
	d.path = cleanKeepingEnd(d.path)
	if !action.MakeParents {
		if err := d.checkParent(); err != nil {
			return err
		}
	}
	for _, name := range action.Required {
		if err := checkSource(action.Root, name); err != nil {
			return err
		}
	}
	sources, err := matchSources(action)
	if err != nil {
		return err
	}
	for _, source := range sources {
		if err := d.copyOne(action, source); err != nil {
			return err
		}
	}
	return nil
}

func (d destination) checkParent() error {
	name, err := d.resolve()
	if err != nil {
		return err
	}
	_, err = os.Lstat(path.Dir(name))
	return err
}

func errNoSource(name string) error {
	return fmt.Errorf("%.200q is not in the build's context, or in what --from names", name)
}

func checkSource(root, name string) error {
	resolved, err := resolveParent(root, name)
	if err != nil {
		return err
	}
	_, err = os.Lstat(resolved)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return errNoSource(name)
	}
	return err
}

func matchSources(action *plan.Copy) ([]string, error) {
	pattern := cleanKeepingEnd(action.Path)
	if !action.Wildcard {
		return []string{pattern}, nil
	}
	matches, err := fscopy.ResolveWildcards(action.Root, pattern, action.FollowLinks)
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 && !action.AllowNoMatch {
		return nil, errNoSource(pattern)
	}
	return matches, nil
}

func (d destination) copyOne(action *plan.Copy, source string) error {
	if err := checkSource(action.Root, source); err != nil {
		return err
	}
	if action.Unpack {
		file, err := fs.RootPath(action.Root, source)
		if err != nil {
			return err
		}
		if isArchive(file) {
			return d.unpack(file)
		}
	}
	options := fscopy.WithCopyInfo(fscopy.CopyInfo{
		Chown:                          d.chown,
		Utime:                          d.time,
		Mode:                           action.Mode,
		ModeStr:                        action.SymbolicMode,
		CopyDirContents:                action.DirContents,
		FollowLinks:                    action.FollowLinks,
		IncludePatterns:                action.Include,
		ExcludePatterns:                action.Exclude,
		AlwaysReplaceExistingDestPaths: action.AlwaysReplace,
		XAttrErrorHandler:              handleAttributeError,
	})
	return fscopy.Copy(context.Background(), action.Root, source, d.root, d.path, options)
}

// handleAttributeError lets a copy go on without an extended attribute, as BuildKit does, and says so in the build's log.
func handleAttributeError(_, _, key string, err error) error {
	hasNone := key == "" && errors.Is(err, unix.EOPNOTSUPP)
	if hasNone {
		return nil
	}
	if errors.Is(err, unix.ENOSPC) {
		return err
	}
	fmt.Println("warning:", plan.WithoutMountDirs(err.Error()))
	return nil
}
