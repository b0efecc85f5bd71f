package backend

import (
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/hostfile"
)

// fileSet collects files that are closed together, such as those of one request to a machine.
// After the first error it opens no more, so a caller checks err once, at the end.
type fileSet struct {
	files []*os.File
	err   error
}

// add returns nil once the set has an error.
func (s *fileSet) add(open func() (*os.File, error)) *os.File {
	if s.err != nil {
		return nil
	}
	file, err := open()
	if err != nil {
		s.err = err
		return nil
	}
	s.files = append(s.files, file)
	return file
}

// addReadOnly opens a file anew, since a shared open file would be a way to signal between sentries.
func (s *fileSet) addReadOnly(file *os.File) *os.File {
	return s.add(func() (*os.File, error) { return reopen(file, unix.O_RDONLY) })
}

// addMemory adds an empty memfd.
func (s *fileSet) addMemory(name string) *os.File {
	return s.add(func() (*os.File, error) { return newMemoryFile(name) })
}

// addNameless adds an empty file on a directory's file system.
func (s *fileSet) addNameless(dir string) *os.File {
	return s.add(func() (*os.File, error) { return hostfile.Nameless(dir) })
}

// addLive adds the live files of package protocol: an empty memory and an empty disk, each opened for writing and again for reading.
func (s *fileSet) addLive(machineID, scratchDir string) {
	memory := s.addMemory("ramet-" + machineID)
	s.addReadOnly(memory)
	disk := s.addNameless(scratchDir)
	s.addReadOnly(disk)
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
		_ = file.Close() // No file here has to reach the disk.
	}
	s.files = nil
}

func newMemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// open saves the system calls with which os.OpenFile tries to poll a file.
func open(name string, flags int) (*os.File, error) {
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func reopen(file *os.File, flags int) (*os.File, error) { return open(hostfile.PathOf(file), flags) }
