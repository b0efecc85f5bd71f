package cli

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"ramet/internal/sys/safetar"
	"ramet/internal/sys/sparse"
)

// saveFile replaces the target only once all the data is on the disk.
func saveFile(data io.Reader, target string, mode os.FileMode) error {
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return writeInto(data, target)
	}
	dir := filepath.Dir(target)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	staged, err := os.OpenFile(filepath.Join(dir, safetar.StagingPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name()) //nolint:errcheck // After a success it is gone.
	err = sparse.Copy(staged, data, nil)
	if err == nil {
		err = staged.Sync()
	}
	if err := errors.Join(err, staged.Close()); err != nil {
		return err
	}
	if err := os.Rename(staged.Name(), target); err != nil {
		return err
	}
	return syncDirectory(dir)
}

// writeInto is for a device or a pipe, such as /dev/stdout.
func writeInto(data io.Reader, target string) error {
	file, err := os.OpenFile(target, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	return errors.Join(err, file.Close())
}

func syncDirectory(name string) error {
	if runtime.GOOS == "windows" {
		return nil // It has no such call.
	}
	dir, err := os.Open(name)
	if errors.Is(err, os.ErrPermission) {
		return nil // One may be allowed to write a directory, and not to read it.
	}
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// privateMode is the mode of a file that may hold secrets.
const privateMode = 0o600

// openInput opens a local file, or with - the standard input.
func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	return os.Open(name)
}

// saveDownload writes a download that may hold secrets to a file, or with - to the standard output. It closes the download.
func saveDownload(data io.ReadCloser, target string) error {
	defer data.Close()
	if target != "-" {
		return saveFile(data, target, privateMode)
	}
	output, err := os.Stdout.Stat()
	if err != nil || !output.Mode().IsRegular() {
		_, err = io.Copy(os.Stdout, data)
		return err
	}
	// The shell has made the file for all to read. This fails if the file is another user's.
	_ = os.Stdout.Chmod(privateMode)
	if _, err := io.Copy(os.Stdout, data); err != nil {
		return err
	}
	return os.Stdout.Sync()
}
