package backend

import (
	"errors"
	"os"
	"time"

	"ramet/internal/hostfile"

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

// makeImmutable has the host's kernel confirm that nothing can write to a file
// any more. A sentry can open nothing, so that stays true of it.
func makeImmutable(file *os.File) error {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.Join(errors.New("it is not a regular file"), err)
	}
	// A process that the server is starting holds a copy of its descriptors for a moment.
	for wait := 100 * time.Microsecond; ; wait *= 2 {
		err := tryImmutable(file)
		if err != unix.EBUSY && err != unix.EAGAIN {
			return err
		}
		if wait > time.Second {
			return errors.New("something can still write to it")
		}
		time.Sleep(wait)
	}
}

func tryImmutable(file *os.File) error {
	const wanted = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	if err == nil && seals&wanted == wanted {
		return nil
	}
	if err == nil && seals&unix.F_SEAL_SEAL == 0 {
		writable, err := reopen(file, unix.O_RDWR)
		if err != nil {
			return err
		}
		defer writable.Close()
		_, err = unix.FcntlInt(writable.Fd(), unix.F_ADD_SEALS, wanted)
		return err
	}
	// A read lease is granted only if the file is open, or mapped, for writing nowhere.
	own, err := reopen(file, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer own.Close() // This ends the lease.
	_, err = unix.FcntlInt(own.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return err
}
