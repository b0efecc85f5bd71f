package server

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"ramet/internal/storage/backup"
	"ramet/internal/storage/datadir"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/rootless"
)

// DefaultDataDir is where a server keeps its data unless told otherwise.
func DefaultDataDir() string {
	if home, err := os.UserHomeDir(); err == nil && rootless.Is() {
		return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local/share")), "ramet")
	}
	return "/var/lib/ramet"
}

// KeyFile returns where a data directory keeps the admin key that its first start made.
func KeyFile(dataDir string) string { return filepath.Join(dataDir, "api-key") }

func secretsKeyFile(dataDir string) string { return filepath.Join(dataDir, "secrets-key") }

// dataDir is a data directory that this process alone uses.
type dataDir struct {
	path string
	*os.File
	reserve *datadir.Reserve
	// tracker is set by openRecords.
	tracker *datadir.Tracker
}

// withRoom repeats something that a full disk has refused, for as long as the reserve has room to give.
func (d *dataDir) withRoom(run func() error) error {
	for {
		err := run()
		isFull := errors.Is(err, unix.ENOSPC) || errdefs.Is(err, errdefs.NoSpace)
		if !isFull {
			return err
		}
		if !d.reserve.Release() {
			return fmt.Errorf("the disk of %s is full, and the server has no reserve left there; free 1 MiB on it, and start again: %w", d.path, err)
		}
	}
}

func lockDataDir(name string) (*dataDir, error) {
	if err := os.MkdirAll(name, 0o700); err != nil {
		return nil, err
	}
	// One directory must have one name, since its cgroups are named after it.
	path, err := filepath.Abs(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(filepath.Join(path, backup.Unfinished)); err == nil {
		return nil, fmt.Errorf("a restore into %s has not finished; empty it, and restore again", path)
	}
	if err := datadir.Check(path); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// A server that was killed a moment ago may not have let go yet.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != unix.EWOULDBLOCK || time.Now().After(deadline) {
			break
		}
	}
	if err == unix.EWOULDBLOCK {
		err = fmt.Errorf("another server is using the data directory %s", path)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &dataDir{path: path, File: lock, reserve: datadir.ReserveIn(path)}, nil
}

// keyIn returns the key in a file, and first makes one if there is none.
func keyIn(name string, makeKey func() string) (string, error) {
	stored, err := os.ReadFile(name)
	if secret := strings.TrimSpace(string(stored)); secret != "" || (err != nil && !errors.Is(err, fs.ErrNotExist)) {
		return secret, err
	}
	secret := makeKey()
	return secret, hostfile.Replace(name, []byte(secret+"\n"))
}
