package traffic

import "golang.org/x/sys/unix"

// wasReset tells a reset from an end, which look alike once a write has taken the error.
func (s *Socket) wasReset() (closed bool) {
	if raw, err := s.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.SOL_TCP, unix.TCP_INFO)
			closed = err == nil && info.State == unix.BPF_TCP_CLOSE
		})
	}
	return closed && !s.finished.Load()
}
