package safetar

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func makePipe(parent *os.Root, name string, header *tar.Header) error {
	dir, err := parent.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	err = unix.Mkfifoat(int(dir.Fd()), name, 0o600)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP) {
		return errNoPipes
	}
	if err != nil {
		return err
	}
	if err := parent.Chmod(name, fs.FileMode(header.Mode).Perm()); err != nil {
		return err
	}
	return parent.Chtimes(name, header.ModTime, header.ModTime)
}
