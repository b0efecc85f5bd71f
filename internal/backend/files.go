package backend

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"ramet/internal/sys/hostfile"

	"golang.org/x/sys/unix"
)

// fileSet collects the files of one request to a sentry. After an error it takes no more.
type fileSet struct {
	files []*os.File
	err   error
}

func (s *fileSet) add(open func() (*os.File, error)) (file *os.File) {
	if s.err == nil {
		if file, s.err = open(); s.err == nil {
			s.files = append(s.files, file)
		}
	}
	return file
}

// addReadOnly opens a file anew, since a shared open file would be a way to signal between sentries.
func (s *fileSet) addReadOnly(file *os.File) *os.File {
	return s.add(func() (*os.File, error) { return reopen(file, unix.O_RDONLY) })
}

// addLive adds an empty memory and an empty disk.
func (s *fileSet) addLive(id, scratchDir string) {
	s.addReadOnly(s.add(memoryFile("ramet-" + id)))
	s.addReadOnly(s.add(func() (*os.File, error) { return hostfile.Nameless(scratchDir) }))
}

func (s *fileSet) descriptors() []int {
	fds := make([]int, len(s.files))
	for i, file := range s.files {
		fds[i] = int(file.Fd())
	}
	return fds
}

func (s *fileSet) close() {
	for _, file := range s.files {
		_ = file.Close() // The sentry does the writing.
	}
	s.files = nil
}

func memoryFile(name string) func() (*os.File, error) {
	return func() (*os.File, error) {
		fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		if err != nil {
			return nil, os.NewSyscallError("memfd_create", err)
		}
		return os.NewFile(uintptr(fd), name), nil
	}
}

// open saves the calls with which os.OpenFile tries to poll a file.
func open(name string, flags int) (*os.File, error) {
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func reopen(file *os.File, flags int) (*os.File, error) { return open(hostfile.PathOf(file), flags) }

// memoryDevice is that of all memfds, or 0 if none can be made.
func memoryDevice() uint64 {
	if known := knownMemoryDevice.Load(); known != 0 {
		return known
	}
	file, err := memoryFile("ramet-probe")()
	if err != nil {
		return 0
	}
	defer file.Close()
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat) // It is open.
	knownMemoryDevice.Store(stat.Dev)
	return stat.Dev
}

var knownMemoryDevice atomic.Uint64

// makeImmutable has the host's kernel confirm that nothing can write to a file
// any more. No machine can open it again, so that stays true.
func makeImmutable(file *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("it is not a regular file")
	}
	confirm := checkLease
	switch memoryDevice() {
	case 0:
		return errors.New("the server has run out of file descriptors")
	case stat.Dev: // A lease does not count a memfd's first descriptor as a writer.
		confirm = seal
	}
	// A process that the server is starting holds a copy of its descriptors for a moment.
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

// checkLease asks for a read lease, which is granted only if the file is open, or mapped, for writing nowhere.
func checkLease(file *os.File) error {
	own, err := reopen(file, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer own.Close() // This ends the lease.
	_, err = unix.FcntlInt(own.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return err
}
