package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/preload"
	"ramet/internal/sys/errdefs"
)

const (
	bash = "/bin/bash"
	// staticBash is the same shell, and starts in a third of the time.
	staticBash = "/bin/bash-static"
)

// launch is everything that a new process is made from.
type launch struct {
	account  *account
	program  string
	argv     []string
	env      map[string]string
	dir      string
	dirInode uint64
	login    bool
	stdin    bool
	terminal *guest.TerminalSize
	extraFD  []uintptr
}

// spawned is a started process, with the agent's ends of its descriptors.
type spawned struct {
	*child
	group cgroup
	// A terminal is both stdin and the only output.
	stdin   *os.File
	outputs []*os.File
}

// describeLaunch settles all but the program.
func (a *agent) describeLaunch(command *guest.Command) (*launch, error) {
	who, err := a.accounts.lookup(command.User)
	if err != nil {
		return nil, err
	}
	l := &launch{account: who, env: defaultEnv(who), dir: who.resolve(command.Dir), login: command.Login, stdin: command.Stdin, terminal: command.Terminal}
	if l.terminal != nil {
		l.env["TERM"] = "xterm-256color"
	}
	maps.Copy(l.env, a.trust.under(command.Env))
	if hasOwnPath(who.imageEnv) {
		l.env[keptPath] = l.env["PATH"]
	}
	var dir unix.Stat_t
	if unix.Stat(l.dir, &dir) == nil && dir.Mode&unix.S_IFMT == unix.S_IFDIR {
		l.dirInode = dir.Ino
	} else if command.Dir != "" {
		return nil, errdefs.Field("cwd", "%q is not a directory in the sandbox", l.dir)
	} else {
		l.dir = "/" // The account has no home.
	}
	return l, nil
}

func (a *agent) spawnCommand(command *guest.Command) (*spawned, *account, error) {
	l, err := a.describeLaunch(command)
	if err != nil {
		return nil, nil, err
	}
	if command.Argv != nil {
		l.argv = command.Argv
		l.program, err = findProgram(l.argv[0], l.env["PATH"], l.dir)
	} else if a.mindsShells(command) {
		l.useShell(command.Line)
	} else {
		if started := a.useWaitingShell(l, command.Line); started != nil {
			return started, l.account, nil
		}
		l.useShell(command.Line)
	}
	if err != nil {
		return nil, nil, err
	}
	started, err := a.spawn(l)
	return started, l.account, err
}

// useShell runs a line with the best shell that the image has.
func (l *launch) useShell(line string) {
	for _, shell := range [][2]string{{staticBash, bash}, {bash, bash}, {"/bin/sh", "/bin/sh"}} {
		if l.program, l.argv = shell[0], []string{shell[1], "-c", line}; unix.Access(l.program, unix.X_OK) == nil {
			break
		}
	}
	if l.login {
		l.argv = slices.Insert(l.argv, 1, "-l")
	}
}

func defaultEnv(who *account) map[string]string {
	env := map[string]string{"PATH": guest.DefaultPath, "HOME": who.home, "USER": who.name, "LOGNAME": who.name, "SHELL": who.shell, "LANG": "C.UTF-8"}
	maps.Copy(env, who.imageEnv)
	return env
}

func findProgram(name, searchPath, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for entry := range strings.SplitSeq(searchPath, ":") {
		candidate := path.Join(entry, name)
		if !path.IsAbs(candidate) {
			candidate = path.Join(dir, candidate)
		}
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return candidate, nil
		}
	}
	return "", errdefs.New(errdefs.CommandNotFound, "%s: command not found", name)
}

func (a *agent) spawn(l *launch) (_ *spawned, err error) {
	s := new(spawned)
	if s.group, err = a.groups.create(); err != nil {
		return nil, err
	}
	var theirs closers
	defer func() {
		theirs.close()
		if err != nil {
			s.closeFiles()
			a.groups.remove(s.group, nil)
		}
	}()
	groupFD, err := theirs.open(string(s.group), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	connect := s.connectPipes
	if l.terminal != nil {
		connect = s.connectTerminal
	}
	stdio, err := connect(l, &theirs)
	if err != nil {
		return nil, err
	}
	env := make([]string, 0, len(l.env))
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		env = append(env, name+"="+l.env[name])
	}
	if a.hookAllPrograms {
		env = preload.ForAllPrograms(env)
	}
	s.child, err = a.reaper.spawn(l.program, l.argv, &syscall.ProcAttr{
		Dir: l.dir, Env: env, Files: append(stdio, l.extraFD...),
		Sys: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: l.account.uid, Gid: l.account.gid, Groups: l.account.groups},
			Setsid:     true, Setctty: l.terminal != nil,
			UseCgroupFD: true, CgroupFD: groupFD,
		},
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, errdefs.New(errdefs.CommandNotFound, "%s: no such file", l.program)
	case errors.Is(err, unix.EAGAIN):
		return nil, errdefs.New(errdefs.LimitReached, "the sandbox has reached its limit of %d processes and threads", a.groups.maxProcesses)
	case err != nil:
		return nil, fmt.Errorf("start %s in %s as %s: %w", l.program, l.dir, l.account.name, err)
	}
	return s, nil
}

func (s *spawned) connectPipes(l *launch, theirs *closers) ([]uintptr, error) {
	stdio := []uintptr{0} // The agent's own is /dev/null, even if that name has been removed since.
	if l.stdin {
		ours, fd, err := theirs.pipe(l.account, readEnd)
		if err != nil {
			return nil, err
		}
		s.stdin, stdio[0] = pollable(ours), uintptr(fd)
	}
	for range 2 {
		ours, fd, err := theirs.pipe(l.account, writeEnd)
		if err != nil {
			return nil, err
		}
		s.outputs, stdio = append(s.outputs, pollable(ours)), append(stdio, uintptr(fd))
	}
	return stdio, nil
}

func (s *spawned) connectTerminal(l *launch, theirs *closers) ([]uintptr, error) {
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
	err = errors.Join(unix.Fchown(fd, int(l.account.uid), int(l.account.gid)), setSize(s.stdin, *l.terminal))
	return []uintptr{uintptr(fd), uintptr(fd), uintptr(fd)}, err
}

func setSize(terminal *os.File, size guest.TerminalSize) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	var ioctlErr error
	err = raw.Control(func(fd uintptr) {
		ioctlErr = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
	})
	return cmp.Or(err, ioctlErr)
}

func (s *spawned) closeFiles() {
	for _, file := range append(s.outputs, s.stdin) {
		_ = file.Close() // It may be nil, or closed already.
	}
}

// closers holds the child's descriptors until it has its own copies.
type closers []int

func (c *closers) open(name string, flags int) (int, error) {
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
func (c *closers) pipe(owner *account, childEnd int) (ours, theirs int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, 0, err
	}
	*c = append(*c, ends[childEnd])
	_ = unix.Fchown(ends[childEnd], int(owner.uid), int(owner.gid)) // Root may always.
	return ends[1-childEnd], ends[childEnd], nil
}

func (c *closers) close() {
	for _, fd := range *c {
		_ = unix.Close(fd)
	}
}

func pollable(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK) // Pipes and terminals allow it.
	return os.NewFile(uintptr(fd), "process")
}
