package builtin

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Install gives a data directory its own name for an image, so that clearing
// the cache cannot take the image from under its snapshots.
func Install(source, dir string) (string, error) {
	target := filepath.Join(dir, filepath.Base(source))
	if _, err := os.Stat(target); err == nil {
		return target, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if err := os.Link(source, target); err == nil {
		return target, nil
	}
	partial := target + ".partial"
	if err := copyFile(source, partial); err != nil {
		return "", errors.Join(err, os.Remove(partial))
	}
	return target, os.Rename(partial, target)
}

func copyFile(source, target string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(info.Mode()), out.Sync(), out.Close())
}
