package agent

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/preload"
	"ramet/internal/sys/errdefs"
)

// spawned is a started process, with the agent's ends of its descriptors.
type spawned struct {
	*child
	group cgroup
	// A terminal is both stdin and the only output.
	stdin   *os.File
	outputs []*os.File
}

// spawner starts processes, each in a cgroup of its own.
type spawner struct {
	groups *cgroups
	reaper *reaper
	// hookAllPrograms is as in guest.Setup.
	hookAllPrograms bool
}

// errOnFUSE is the sentry's answer to a child that touches a FUSE file system before its exec.
// The whole agent waits for that exec, and would hang with a daemon that hangs.
const errOnFUSE = unix.EREMOTE

func (sp *spawner) spawn(l *launch) (*spawned, error) {
	group, err := sp.groups.create()
	if err != nil {
		return nil, err
	}
	s := &spawned{group: group}
	err = sp.forkExec(s, l)
	if errors.Is(err, errOnFUSE) {
		s.closeFiles()
		s = &spawned{group: group}
		err = sp.forkExec(s, l.throughShell())
	}
	if err != nil {
		s.closeFiles()
		sp.groups.remove(group, nil)
		return nil, err
	}
	return s, nil
}

func (sp *spawner) forkExec(s *spawned, l *launch) error {
	var theirs childFDs
	defer theirs.close()
	groupFD, err := theirs.open(string(s.group), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	connect := s.connectPipes
	if l.terminal != nil {
		connect = s.connectTerminal
	}
	stdio, err := connect(l, &theirs)
	if err != nil {
		return err
	}
	env := l.environ()
	if sp.hookAllPrograms {
		env = preload.ForAllPrograms(env)
	}
	s.child, err = sp.reaper.spawn(l.program, l.argv, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   env,
		Files: append(stdio, l.extraFD...),
		Sys: &syscall.SysProcAttr{
			Credential:  &syscall.Credential{Uid: l.account.uid, Gid: l.account.gid, Groups: l.account.groups},
			Setsid:      true,
			Setctty:     l.terminal != nil,
			UseCgroupFD: true,
			CgroupFD:    groupFD,
		},
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return errdefs.New(errdefs.CommandNotFound, "%s: no such file", l.program)
	case errors.Is(err, unix.EAGAIN):
		return errdefs.New(errdefs.LimitReached, "the sandbox has reached its limit of %d processes and threads", sp.groups.maxProcesses.Load())
	case err != nil:
		return fmt.Errorf("start %s in %s as %s: %w", l.program, l.dir, l.account.name, err)
	}
	return nil
}

func (s *spawned) connectPipes(l *launch, theirs *childFDs) ([]uintptr, error) {
	// The agent's own input is /dev/null, even if that name has been removed since.
	stdio := []uintptr{0}
	if l.stdin {
		ours, fd, err := theirs.pipe(l.account, readEnd)
		if err != nil {
			return nil, err
		}
		s.stdin = pollable(ours)
		stdio[0] = uintptr(fd)
	}
	for range 2 {
		ours, fd, err := theirs.pipe(l.account, writeEnd)
		if err != nil {
			return nil, err
		}
		s.outputs = append(s.outputs, pollable(ours))
		stdio = append(stdio, uintptr(fd))
	}
	return stdio, nil
}

func (s *spawned) connectTerminal(l *launch, theirs *childFDs) ([]uintptr, error) {
	master, terminal, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer master.Close()
	defer terminal.Close()
	// The library's files block, and a blocked read cannot be interrupted.
	ours, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s.stdin = pollable(ours)
	s.outputs = []*os.File{s.stdin}
	fd, err := theirs.open(terminal.Name(), unix.O_RDWR|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	if err := unix.Fchown(fd, int(l.account.uid), int(l.account.gid)); err != nil {
		return nil, err
	}
	if err := setSize(s.stdin, *l.terminal); err != nil {
		return nil, err
	}
	return []uintptr{uintptr(fd), uintptr(fd), uintptr(fd)}, nil
}

func setSize(terminal *os.File, size guest.TerminalSize) error {
	err := os.ErrClosed
	withFD(terminal, func(fd int) {
		err = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
	})
	return err
}

func (s *spawned) closeFiles() {
	for _, file := range append(s.outputs, s.stdin) {
		_ = file.Close() // It may be nil, or closed already.
	}
}

// closers holds the child's descriptors until it has its own copies.
type childFDs []int

func (c *childFDs) open(name string, flags int) (int, error) {
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: name, Err: err}
	}
	*c = append(*c, fd)
	return fd, nil
}

const readEnd, writeEnd = 0, 1

// pipe returns the agent's end and the child's. The pipe is given to the
// account, which could otherwise not open /dev/stdout.
func (c *childFDs) pipe(owner *account, childEnd int) (ours, theirs int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, 0, err
	}
	*c = append(*c, ends[childEnd])
	_ = unix.Fchown(ends[childEnd], int(owner.uid), int(owner.gid)) // Root may always.
	return ends[1-childEnd], ends[childEnd], nil
}

func (c *childFDs) close() {
	for _, fd := range *c {
		_ = unix.Close(fd)
	}
}

func pollable(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // Pipes and terminals allow it.
	return os.NewFile(uintptr(fd), "process")
}
