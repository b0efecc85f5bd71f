package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/backup"
	"ramet/internal/storage/datadir"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/rootless"
)

// DefaultDataDir is where a server keeps its data unless told otherwise.
func DefaultDataDir() string {
	home, err := os.UserHomeDir()
	if err != nil || !rootless.Is() {
		return "/var/lib/ramet"
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local/share")), "ramet")
}

// dataDir is a data directory that this process alone uses.
type dataDir struct {
	path    string
	lock    *os.File
	reserve *datadir.Reserve
	// tracker is set when the database is opened.
	tracker *datadir.Tracker
}

func (s *server) claimDataDir(context.Context) (err error) {
	if err := checkHost(s.options); err != nil {
		return err
	}
	s.data, err = lockDataDir(s.options.DataDir)
	if err != nil {
		return err
	}
	s.closers.push(s.data.unlock)
	return nil
}

func lockDataDir(name string) (*dataDir, error) {
	if err := os.MkdirAll(name, 0o700); err != nil {
		return nil, err
	}
	// One directory must have one name, since its cgroups are named after it.
	path, err := canonicalPath(name)
	if err != nil {
		return nil, err
	}
	if exists(filepath.Join(path, backup.Unfinished)) {
		return nil, fmt.Errorf("a restore into %s has not finished; empty it, and restore again", path)
	}
	if err := datadir.Check(path); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = acquireLock(lock)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("another server is using the data directory %s", path)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &dataDir{path: path, lock: lock, reserve: datadir.ReserveIn(path)}, nil
}

// acquireLock tries for a second, since a server that was killed a moment ago may still hold the lock.
func acquireLock(file *os.File) error {
	deadline := time.Now().Add(time.Second)
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (d *dataDir) unlock() error { return d.lock.Close() }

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

func canonicalPath(name string) (string, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
