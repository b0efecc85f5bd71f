package agent

import (
	"os"

	"golang.org/x/sys/unix"
)

// System calls are most of what the agent costs. readSmall and writeSmall take three, where os.File takes nine.

// readSmall returns what it can read of a file that is in memory, up to 1 MiB.
func readSmall(name string) []byte {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	for size := 1 << 10; ; size <<= 5 {
		content := make([]byte, size)
		n, _ := unix.Pread(fd, content, 0)
		if n < size || size >= 1<<20 {
			return content[:max(n, 0)]
		}
	}
}

func writeSmall(name, content string, flags int) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return &os.PathError{Op: "write", Path: name, Err: err}
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, []byte(content)); err != nil {
		return &os.PathError{Op: "write", Path: name, Err: err}
	}
	return nil
}

func exists(name string) bool { return unix.Access(name, unix.F_OK) == nil }

// withFD lends use a file's descriptor, and unlike File.Fd leaves it non-blocking. It does nothing if the file is nil or closed.
func withFD(file *os.File, use func(fd int)) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { use(int(fd)) })
}
