package launcher

import (
	"golang.org/x/sys/unix"
)

// pairSet collects the ends of pipes and socket pairs, so that a caller checks err once, and can close them all.
type pairSet struct {
	opened []int
	err    error
}

func (s *pairSet) add(ends [2]int, err error) (int, int) {
	if err != nil {
		s.err = err
		return -1, -1
	}
	s.opened = append(s.opened, ends[:]...)
	return ends[0], ends[1]
}

func pipe(size int) (ends [2]int, err error) {
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return ends, err
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, size) // A smaller pipe is only slower.
	return ends, nil
}

// linkSockets returns the two ends of a virtual link.
func linkSockets() ([2]int, error) {
	const queued = 2 << 20 // The kernel doubles this, and takes the memory only as it is used.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return ends, err
	}
	for _, fd := range ends {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, queued); err != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, queued) // A container gets less, which is only slower.
		}
	}
	return ends, nil
}
