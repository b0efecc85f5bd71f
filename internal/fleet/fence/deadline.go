package fence

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Moment is a time in nanoseconds since the host booted. That clock is the same for all processes, and goes on while the host sleeps.
type Moment int64

// Now returns the present moment.
func Now() Moment {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // This call cannot fail.
	return Moment(now.Nano())
}

// Add returns the moment some time after m.
func (m Moment) Add(d time.Duration) Moment { return m + Moment(d) }

// The deadline's file has two 64-bit words: the version of its format, and a Moment, which is zero until a server sets it.
const (
	fileVersion    = 1
	deadlineOffset = 8
	fileSize       = 16
)

// deadlineFile is the memory that the server and the watchdog share. A running watchdog holds an exclusive lock on the file.
type deadlineFile struct {
	file   *os.File
	mapped []byte
}

func openDeadlineFile(name string) (*deadlineFile, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := initializeIfNew(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	deadline := &deadlineFile{file: file, mapped: mapped}
	if version := binary.NativeEndian.Uint64(mapped); version != fileVersion {
		err := fmt.Errorf("%s has format %d, and this build knows %d", name, version, fileVersion)
		return nil, errors.Join(err, deadline.close())
	}
	return deadline, nil
}

func initializeIfNew(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() >= fileSize {
		return nil
	}
	content := make([]byte, fileSize)
	binary.NativeEndian.PutUint64(content, fileVersion)
	_, err = file.Write(content)
	return err
}

func (d *deadlineFile) word() *atomic.Int64 {
	return (*atomic.Int64)(unsafe.Pointer(&d.mapped[deadlineOffset]))
}

func (d *deadlineFile) load() Moment { return Moment(d.word().Load()) }

func (d *deadlineFile) store(until Moment) { d.word().Store(int64(until)) }

// lock waits until no other watchdog runs. The lock lasts for as long as the file is open.
func (d *deadlineFile) lock() error { return unix.Flock(int(d.file.Fd()), unix.LOCK_EX) }

// isLocked reports whether a watchdog runs.
func (d *deadlineFile) isLocked() bool {
	if err := unix.Flock(int(d.file.Fd()), unix.LOCK_SH|unix.LOCK_NB); err != nil {
		return true
	}
	_ = unix.Flock(int(d.file.Fd()), unix.LOCK_UN) // The lock was just taken.
	return false
}

func (d *deadlineFile) close() error {
	unmapErr := unix.Munmap(d.mapped)
	closeErr := d.file.Close()
	return errors.Join(unmapErr, closeErr)
}
