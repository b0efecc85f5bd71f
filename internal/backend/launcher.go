package backend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	saved   savedMachines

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

// id returns the id of the launcher's runtime.
func (l *launcherClient) id() string { return filepath.Base(l.dir) }

func (l *launcherClient) runsMicroVMs() bool { return strings.HasPrefix(l.id(), vmPrefix) }

func (l *launcherClient) isEmulated() bool { return strings.HasPrefix(l.id(), vmPrefix+protocol.TCG) }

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
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)}
	if err := use(fd, address); err != nil {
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
	l.watchers.Go(func() { l.watch(conn) })
	return nil
}

// watch replaces a launcher that dies while it holds sandboxes.
func (l *launcherClient) watch(conn *protocol.Conn) {
	conn.AwaitHangup()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != conn {
		return
	}
	l.disconnectLocked()
	if len(l.held) > 0 {
		_ = l.connectLocked() // The next request tries again, and reports the error.
	}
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
		// A launcher that is exiting still takes a connection, but answers nothing. An empty request finds that out.
		_, err := l.exchangeLocked(protocol.LauncherRequest{Op: protocol.OpRelease})
		if errors.Is(err, os.ErrDeadlineExceeded) {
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
	// The server connects first. Should it die now, the launcher sees it leave, and exits.
	if err := l.dialLocked(); err != nil {
		return err
	}
	if err := l.startProcess(listener); err != nil {
		l.disconnectLocked()
		return err
	}
	return nil
}

func (l *launcherClient) startProcess(listener int) error {
	// The launcher does not share the server's log, whose reader would wait for the launcher to close it.
	log, err := os.OpenFile(filepath.Join(l.dir, "launcher.log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	dirs, err := l.cgroups.LauncherDirs()
	if err != nil {
		return err
	}
	attributes := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	if rootless.Is() {
		attributes.Cloneflags |= unix.CLONE_NEWNS
	}
	pid, err := cgroup.Start(dirs, filepath.Join(l.dir, launcherFile), []string{"ramet-launcher", l.dir}, &syscall.ProcAttr{
		Dir:   "/",
		Files: []uintptr{log.Fd(), log.Fd(), log.Fd(), protocol.ListenerFD: uintptr(listener)},
		Sys:   rootless.Grant(attributes, unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT),
	})
	if err != nil {
		return err
	}
	// Close does not wait for this, because the launcher runs for as long as sandboxes do.
	go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }()
	return nil
}

func (l *launcherClient) sendLocked(request protocol.LauncherRequest, fds ...int) error {
	if err := l.conn.SetDeadline(time.Now().Add(launcherTimeout)); err != nil {
		return err
	}
	request.Version = protocol.Version
	return l.conn.Send(request, fds...)
}

// exchangeLocked makes one request, and returns the reply's files. It disconnects from a launcher that does not answer.
func (l *launcherClient) exchangeLocked(request protocol.LauncherRequest, fds ...int) ([]int, error) {
	unanswered := func(err error) error {
		l.disconnectLocked()
		return fmt.Errorf("the launcher did not answer (its log is in %s): %w", l.dir, err)
	}
	if err := l.sendLocked(request, fds...); err != nil {
		return nil, unanswered(err)
	}
	var reply protocol.LauncherReply
	files, err := l.conn.Receive(&reply)
	if err != nil {
		return nil, unanswered(err)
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
		return nil, errOutOfDescriptors
	}
	l.held[id] = files[:protocol.HeldFiles]
	return files, nil
}

func (l *launcherClient) isRunning(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	files := l.held[id]
	return files != nil && !exited(uintptr(files[protocol.HeldProcess]))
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
	if l.dialLocked() != nil {
		return nil, nil // No launcher runs.
	}
	found, err := l.listLocked()
	if err == nil || errors.Is(err, errOutOfDescriptors) {
		return found, err
	}
	l.disconnectLocked()
	if len(found) == 0 && !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, nil // The launcher held nothing, and was exiting.
	}
	return nil, fmt.Errorf("ask the launcher in %s for its sandboxes: %w", l.dir, err)
}

// listLocked also returns what it has found before an error.
func (l *launcherClient) listLocked() (map[string][]int, error) {
	if err := l.sendLocked(protocol.LauncherRequest{Op: protocol.OpList}); err != nil {
		return nil, err
	}
	found := make(map[string][]int)
	for {
		var reply protocol.LauncherReply
		files, err := l.conn.Receive(&reply)
		if err != nil || reply.ID == "" {
			return found, err
		}
		if len(files) != protocol.HeldFiles {
			return found, errOutOfDescriptors
		}
		found[reply.ID] = files
		l.held[reply.ID] = files
	}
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
