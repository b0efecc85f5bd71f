package backend

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// makeImmutable has the host's kernel confirm that nothing can write to a file
// any more. No machine can open the file again, so that stays true.
func makeImmutable(file *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("it is not a regular file")
	}
	memory := memoryDevice()
	if memory == 0 {
		return errOutOfDescriptors
	}
	if stat.Dev != memory {
		return retryWhileBusy(checkLease, file)
	}
	// A lease does not count a memfd's first descriptor as a writer, so memory is sealed instead.
	if err := retryWhileBusy(seal, file); err != nil {
		return err
	}
	// Seals do not cover the time of modification, which anyone with the permission to write may set.
	// The snapshot directory would take a touched layer for a new one, and store another copy of it.
	if stat.Mode&0o222 != 0 {
		return file.Chmod(0o444)
	}
	return nil
}

var errOutOfDescriptors = errors.New("the server has run out of file descriptors")

// retryWhileBusy allows for a process that the server is starting, which holds a copy of the server's descriptors for a moment.
func retryWhileBusy(confirm func(*os.File) error, file *os.File) error {
	for wait := 100 * time.Microsecond; ; wait *= 2 {
		err := confirm(file)
		if err != unix.EBUSY && err != unix.EAGAIN {
			return err
		}
		if wait > time.Second {
			return errors.New("something can still write to it")
		}
		time.Sleep(wait)
	}
}

// seal fails with EBUSY while the file is mapped for writing.
func seal(file *os.File) error {
	const wanted = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	if err != nil {
		return err
	}
	if seals&wanted == wanted {
		return nil
	}
	if seals&unix.F_SEAL_SEAL != 0 {
		return errors.New("it is in memory, and cannot be sealed")
	}
	writable, err := reopen(file, unix.O_RDWR)
	if err != nil {
		return err
	}
	defer writable.Close()
	_, err = unix.FcntlInt(writable.Fd(), unix.F_ADD_SEALS, wanted)
	return err
}

// checkLease asks for a read lease, which is granted only if the file is nowhere open or mapped for writing.
// On overlayfs a lease misses mappings, so the server refuses a data directory there.
func checkLease(file *os.File) error {
	own, err := reopen(file, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer own.Close() // This ends the lease.
	_, err = unix.FcntlInt(own.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return err
}

var knownMemoryDevice atomic.Uint64

// memoryDevice returns the device number that all memfds have, or 0 if no memfd can be made.
func memoryDevice() uint64 {
	if known := knownMemoryDevice.Load(); known != 0 {
		return known
	}
	file, err := newMemoryFile("ramet-probe")
	if err != nil {
		return 0
	}
	defer file.Close()
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat) // The file is open.
	knownMemoryDevice.Store(stat.Dev)
	return stat.Dev
}
