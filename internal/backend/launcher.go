package backend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/rootless"
)

const (
	socketName      = "launcher.sock"
	launcherTimeout = time.Minute
)

// launcherClient is the server's connection to one runtime's launcher. If the
// launcher dies it starts another, and gives it the sandboxes to hold.
type launcherClient struct {
	dir     string
	cgroups *cgroup.Tree

	mu   sync.Mutex
	conn *protocol.Conn
	// held are the server's copies of the files that the launcher should hold.
	held     map[string][]int
	watchers sync.WaitGroup
	closed   bool
}

func newLauncherClient(dir string, cgroups *cgroup.Tree) *launcherClient {
	return &launcherClient{dir: dir, cgroups: cgroups, held: make(map[string][]int)}
}

// withSocket names the socket through its directory's descriptor, since a
// socket's path may be only 107 bytes long.
func (l *launcherClient) withSocket(use func(fd int, address *unix.SockaddrUnix) error) (int, error) {
	dir, err := os.Open(l.dir)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := use(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (l *launcherClient) dialLocked() error {
	fd, err := l.withSocket(func(fd int, address *unix.SockaddrUnix) error { return unix.Connect(fd, address) })
	if err != nil {
		return err
	}
	conn, err := protocol.NewConn(fd)
	if err != nil {
		return err
	}
	l.conn = conn
	l.watchers.Go(func() {
		conn.AwaitHangup()
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.conn == conn {
			l.disconnectLocked()
			if len(l.held) > 0 {
				_ = l.connectLocked() // The next request tries again, and reports the error.
			}
		}
	})
	return nil
}

func (l *launcherClient) disconnectLocked() {
	if l.conn != nil {
		_ = l.conn.Hangup()
		l.conn = nil
	}
}

func (l *launcherClient) connectLocked() error {
	if l.closed {
		return errors.New("the server is stopping")
	}
	if l.dialLocked() == nil {
		// One that is on its way out still takes a connection, but answers nothing.
		if _, err := l.exchangeLocked(protocol.LauncherRequest{Op: protocol.OpRelease}); errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	if l.conn == nil {
		if err := l.startLocked(); err != nil {
			return fmt.Errorf("start the launcher: %w", err)
		}
	}
	for id, files := range l.held {
		if _, err := l.exchangeLocked(protocol.LauncherRequest{Op: protocol.OpHold, ID: id}, files...); err != nil {
			return err
		}
	}
	return nil
}

func (l *launcherClient) startLocked() error {
	_ = os.Remove(filepath.Join(l.dir, socketName)) // Bind reports it if it stays.
	listener, err := l.withSocket(func(fd int, address *unix.SockaddrUnix) error {
		return errors.Join(unix.Bind(fd, address), unix.Listen(fd, 8))
	})
	if err != nil {
		return err
	}
	defer unix.Close(listener)
	// Connected first: should this server die now, the launcher sees it leave, and exits.
	if err := l.dialLocked(); err != nil {
		return err
	}
	// Not the server's own log, whose reader would wait for the launcher to close it.
	log, err := os.OpenFile(filepath.Join(l.dir, "launcher.log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		l.disconnectLocked()
		return err
	}
	defer log.Close()
	dirs, err := l.cgroups.LauncherDirs()
	var pid int
	if err == nil {
		attributes := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
		if rootless.Is() {
			attributes.Cloneflags |= unix.CLONE_NEWNS
		}
		pid, err = cgroup.Start(dirs, filepath.Join(l.dir, launcherFile), []string{"ramet-launcher", l.dir}, &syscall.ProcAttr{
			Dir:   "/",
			Files: []uintptr{log.Fd(), log.Fd(), log.Fd(), protocol.ListenerFD: uintptr(listener)},
			Sys:   rootless.Grant(attributes, unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT),
		})
	}
	if err != nil {
		l.disconnectLocked()
		return err
	}
	go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }() // It outlives Close if sandboxes do.
	return nil
}

func (l *launcherClient) exchangeLocked(request protocol.LauncherRequest, fds ...int) ([]int, error) {
	request.Version = protocol.Version
	err := errors.Join(l.conn.SetDeadline(time.Now().Add(launcherTimeout)), l.conn.Send(request, fds...))
	var reply protocol.LauncherReply
	var files []int
	if err == nil {
		files, err = l.conn.Receive(&reply)
	}
	if err != nil {
		l.disconnectLocked()
		return nil, fmt.Errorf("the launcher did not answer (its log is in %s): %w", l.dir, err)
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return files, nil
}

// spawn starts a sentry, and returns protocol.SpawnedFiles descriptors. The
// held ones stay open until release.
func (l *launcherClient) spawn(id string, cpus int, group cgroup.Group, devices map[string]uint64) ([]int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil {
		if err := l.connectLocked(); err != nil {
			return nil, err
		}
	}
	files, err := l.exchangeLocked(protocol.LauncherRequest{Op: protocol.OpSpawn, ID: id, CPUs: cpus, Cgroup: group.Dirs(), Devices: devices})
	if err != nil {
		return nil, err
	}
	if len(files) != protocol.SpawnedFiles {
		protocol.CloseAll(files)
		l.releaseLocked(id)
		return nil, errors.New("the server has run out of file descriptors")
	}
	l.held[id] = files[:protocol.HeldFiles]
	return files, nil
}

func (l *launcherClient) release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releaseLocked(id)
}

func (l *launcherClient) releaseLocked(id string) {
	protocol.CloseAll(l.held[id])
	delete(l.held, id)
	if l.conn != nil {
		_, _ = l.exchangeLocked(protocol.LauncherRequest{Op: protocol.OpRelease, ID: id}) // A dead launcher holds nothing.
	}
}

// recover returns the files of each sentry that a running launcher holds.
func (l *launcherClient) recover() (map[string][]int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := make(map[string][]int)
	if l.dialLocked() != nil {
		return found, nil
	}
	err := errors.Join(l.conn.SetDeadline(time.Now().Add(launcherTimeout)),
		l.conn.Send(protocol.LauncherRequest{Version: protocol.Version, Op: protocol.OpList}))
	for err == nil {
		var reply protocol.LauncherReply
		var files []int
		if files, err = l.conn.Receive(&reply); err != nil {
			break
		} else if reply.ID == "" {
			return found, nil
		} else if len(files) != protocol.HeldFiles {
			return nil, errors.New("the server has run out of file descriptors")
		}
		found[reply.ID], l.held[reply.ID] = files, files
	}
	l.disconnectLocked()
	if len(found) == 0 && !errors.Is(err, os.ErrDeadlineExceeded) {
		return found, nil // It held nothing, and was on its way out.
	}
	return nil, fmt.Errorf("ask the launcher in %s for its sandboxes: %w", l.dir, err)
}

// close leaves the sandboxes with the launcher.
func (l *launcherClient) close() {
	l.mu.Lock()
	l.closed = true
	l.disconnectLocked()
	for id, files := range l.held {
		protocol.CloseAll(files)
		delete(l.held, id)
	}
	l.mu.Unlock()
	l.watchers.Wait()
}
