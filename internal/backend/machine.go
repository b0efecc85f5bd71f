package backend

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// machine is one sentry, or one vmm. It implements sandbox.Machine.
//
// The lock order is saveMu, callMu, mu, and then the launcher's lock.
type machine struct {
	hostShare
	runtime  *Runtime
	launcher *launcherClient
	// gpuMinors are the GPUs that the machine is to boot with.
	gpuMinors []int
	// imageName is nil unless this server has started the machine.
	imageName atomic.Pointer[string]

	// saveMu is held for a whole save, and guards issued once the machine has started.
	saveMu sync.Mutex
	issued issuedFiles

	// callMu is held from a request to its reply.
	callMu sync.Mutex

	mu sync.RWMutex
	// files are the descriptors that the launcher holds too. They belong to the launcher's client, and are nil once released.
	files []int
	// guestEnds are the guest's ends of the channel and of the virtual link, until the machine is given them.
	guestEnds []int
}

func (r *Runtime) newMachine(id string, launcher *launcherClient, files []int) *machine {
	m := &machine{hostShare: r.hostShareOf(id), runtime: r, launcher: launcher, files: files}
	m.issued = newIssuedFiles(m.group.Dirs())
	return m
}

func (m *machine) takeGuestEnds() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	fds := m.guestEnds
	m.guestEnds = nil
	return fds
}

func (m *machine) alive() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.files != nil && !exited(uintptr(m.files[protocol.HeldProcess]))
}

func exited(pidfd uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// duplicate returns a copy of a held descriptor, which the caller closes.
func (m *machine) duplicate(which int) (int, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.files == nil {
		return 0, errGone
	}
	return unix.FcntlInt(uintptr(m.files[which]), unix.F_DUPFD_CLOEXEC, 0)
}

func (m *machine) Channel() (io.ReadCloser, io.WriteCloser, error) {
	from, err := m.duplicate(protocol.HeldFromGuest)
	if err != nil {
		return nil, nil, err
	}
	to, err := m.duplicate(protocol.HeldToGuest)
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(from))
	}
	return os.NewFile(uintptr(from), "from guest"), os.NewFile(uintptr(to), "to guest"), nil
}

func (m *machine) NIC() (int, error) { return m.duplicate(protocol.HeldNIC) }

func (m *machine) Continue(ctx context.Context) error {
	_, err := m.call(ctx, protocol.SentryRequest{Op: protocol.OpContinue})
	return err
}

func (m *machine) Mount(ctx context.Context, mounts []sandbox.Mount, socket int) error {
	request := protocol.SentryRequest{Op: protocol.OpMount}
	for _, mount := range mounts {
		request.Mounts = append(request.Mounts, protocol.Mount{Key: mount.Key(), Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	var fds []int
	if socket >= 0 {
		fds = append(fds, socket)
	}
	_, err := m.call(ctx, request, fds...)
	// The failure of one mount begins with its path.
	if err != nil && strings.HasPrefix(err.Error(), "/") {
		return errdefs.Field("mounts", "%.500v", err)
	}
	return err
}

// response is a machine's reply. Only the reply to a Save brings files, which the caller closes.
type response struct {
	protocol.SentryReply
	fds []int
}

// call makes one request of the machine.
func (m *machine) call(ctx context.Context, request protocol.SentryRequest, fds ...int) (response, error) {
	m.callMu.Lock()
	defer m.callMu.Unlock()
	control, err := m.openControl()
	if err != nil {
		return response{}, err
	}
	defer control.Close()
	stop := context.AfterFunc(ctx, func() { _ = control.SetDeadline(time.Unix(1, 0)) })
	defer stop()

	control.MaxFiles = 0
	if request.Op == protocol.OpSave {
		control.MaxFiles = savedImages + protocol.MaxLayers
	}
	request.Version = protocol.Version
	request.Serial = rand.Uint64()
	reply, err := exchange(control, request, fds)
	if err != nil && ctx.Err() != nil {
		return response{}, context.Cause(ctx)
	}
	if err != nil {
		return response{}, errors.Join(errors.New("the sentry did not answer"), err)
	}
	if reply.Error != "" {
		protocol.CloseAll(reply.fds)
		return response{}, errors.New(reply.Error)
	}
	return reply, nil
}

func (m *machine) openControl() (*protocol.Conn, error) {
	fd, err := m.duplicate(protocol.HeldControl)
	if err != nil {
		return nil, err
	}
	return protocol.NewConn(fd)
}

// exchange passes over stale replies, which are to calls that were given up, or that an earlier server made.
func exchange(control *protocol.Conn, request protocol.SentryRequest, fds []int) (response, error) {
	const maxStale = 16
	if err := control.Send(request, fds...); err != nil {
		return response{}, err
	}
	for range maxStale + 1 {
		var reply protocol.SentryReply
		files, err := control.Receive(&reply)
		if err != nil {
			return response{}, err
		}
		if reply.Serial == request.Serial {
			return response{SentryReply: reply, fds: files}, nil
		}
		protocol.CloseAll(files)
	}
	return response{}, errors.New("its replies are to other requests")
}

func (m *machine) Kill() {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.files != nil {
		_ = unix.PidfdSendSignal(m.files[protocol.HeldProcess], unix.SIGKILL, nil, 0) // The process may have ended.
	}
	m.group.KillFrozen()
}

func (m *machine) Destroy() (sandbox.Death, error) {
	m.Kill()
	m.awaitExit()
	protocol.CloseAll(m.takeGuestEnds())
	log := m.releaseFiles()
	death, err := m.release()
	death.Log = log
	death.Cause = causeIn(log)
	return death, err
}

// awaitExit returns when the machine's process has ended, and with it the PID namespace.
// On a failure it returns early, and the removal of the cgroup waits instead.
func (m *machine) awaitExit() {
	fd, err := m.duplicate(protocol.HeldProcess)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true)
	process := os.NewFile(uintptr(fd), "sentry")
	defer process.Close()
	raw, err := process.SyscallConn()
	if err != nil {
		return
	}
	if err := process.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return
	}
	_ = raw.Read(exited)
}

// releaseFiles closes the held descriptors, and returns the beginning of the machine's log.
func (m *machine) releaseFiles() (log string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.files == nil {
		return ""
	}
	buffer := make([]byte, 4096)
	n, _ := unix.Read(m.files[protocol.HeldLog], buffer)
	m.files = nil
	m.launcher.release(m.id)
	return strings.TrimSpace(string(buffer[:max(n, 0)]))
}

// causeIn returns the reason that a machine's log gives for its end, if there is one.
func causeIn(log string) string {
	const maxCauseBytes = 200
	rest, ok := strings.CutPrefix(log, protocol.CausePrefix)
	if !ok {
		return ""
	}
	rest = strings.ToValidUTF8(rest[:min(len(rest), maxCauseBytes)], "")
	cause, _, _ := strings.Cut(rest, "\n")
	return cause
}
