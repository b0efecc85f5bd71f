package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Reserve is disk space that is held in a file, for when others have filled the disk. Even a delete must write its record.
type Reserve struct {
	file string
	mu   sync.Mutex
}

const (
	reserveBytes = 16 << 20
	// It is given up in slices, since whatever has filled the disk may take each one first.
	sliceBytes = 256 << 10
)

// ReserveIn returns a data directory's Reserve. A new one holds nothing until it is filled.
func ReserveIn(dataDir string) *Reserve { return &Reserve{file: filepath.Join(dataDir, "reserve")} }

// Fill takes what the reserve lacks, once the disk can well spare that. A file system that cannot allocate ahead has none.
func (r *Reserve) Fill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if info, err := os.Stat(r.file); err == nil && info.Size() >= reserveBytes {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(r.file), &disk); err != nil {
		return err
	}
	if free := int64(disk.Bavail) * disk.Bsize; free < 4*reserveBytes {
		return nil
	}
	file, err := os.OpenFile(r.file, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	err = unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = nil
	}
	return errors.Join(err, file.Close())
}

// Release gives up a slice, and reports whether there was one.
func (r *Reserve) Release() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	file, err := os.OpenFile(r.file, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return false
	}
	if err := file.Truncate(max(0, info.Size()-sliceBytes)); err != nil {
		return false
	}
	_ = file.Sync() // A journal frees blocks only as it commits. If that fails, so does the caller's write.
	return true
}
