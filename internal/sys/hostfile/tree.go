package hostfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// LinkTree gives second names to the regular files at or below a path. It passes over what is missing or has been linked.
func LinkTree(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	return filepath.Walk(from, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			err = link(name, to+name[len(from):], info.Mode())
		}
		if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			return nil
		}
		return err
	})
}

func link(name, target string, mode fs.FileMode) error {
	if mode.IsRegular() {
		return os.Link(name, target)
	}
	if !mode.IsDir() {
		return nil
	}
	if err := os.Mkdir(target, 0o700); err != nil {
		return err
	}
	return os.Chmod(target, mode.Perm())
}
