package backend

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/gpu"
	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
)

// machine is one sentry, or one vmm.
type machine struct {
	remains
	backend  *Runtime
	launcher *launcherClient

	// mu guards files, which belong to the launcher's client and are nil once released.
	mu    sync.RWMutex
	files []int
	// guestEnds are the channel's and the cable's, until the sentry is given them.
	guestEnds []int
	// gpus are those that it is to boot with.
	gpus   []int
	callMu sync.Mutex
	// saveMu is held for a whole save, and guards issued once the machine has started.
	saveMu sync.Mutex
	issued issuedFiles
}

func newMachine(id string, backend *Runtime, launcher *launcherClient, files []int) *machine {
	m := &machine{remains: backend.remainsOf(id), backend: backend, launcher: launcher, files: files}
	m.issued = newIssuedFiles(m.group.Dirs())
	return m
}

func (m *machine) takeGuestEnds() (fds []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fds, m.guestEnds = m.guestEnds, nil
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

func (m *machine) NIC() (int, error) { return m.duplicate(protocol.HeldCable) }

// call makes one request of the sentry, which is trusted no more than its guest.
func (m *machine) call(ctx context.Context, request protocol.SentryRequest, fds ...int) (reply protocol.SentryReply, files []int, err error) {
	m.callMu.Lock()
	defer m.callMu.Unlock()
	fd, err := m.duplicate(protocol.HeldControl)
	if err != nil {
		return reply, nil, err
	}
	control, err := protocol.NewConn(fd)
	if err != nil {
		return reply, nil, err
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { _ = control.SetDeadline(time.Unix(1, 0)) })()
	if control.MaxFiles = 0; request.Op == protocol.OpSave {
		control.MaxFiles = 2 + protocol.MaxLayers
	}
	request.Version, request.Serial = protocol.Version, rand.Uint64()
	err = control.Send(request, fds...)
	const maxStale = 16 // Replies to calls that were given up, or made by an earlier server.
	for stale := 0; err == nil && stale <= maxStale; stale++ {
		reply = protocol.SentryReply{}
		if files, err = control.Receive(&reply); err == nil && reply.Serial == request.Serial && reply.Error == "" {
			return reply, files, nil
		}
		if protocol.CloseAll(files); err == nil && reply.Serial == request.Serial {
			return reply, nil, errors.New(reply.Error)
		}
	}
	if ctx.Err() != nil {
		return reply, nil, context.Cause(ctx)
	}
	return reply, nil, errors.Join(errors.New("the sentry did not answer"), err)
}

func (m *machine) Kill() {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.files != nil {
		_ = unix.PidfdSendSignal(m.files[protocol.HeldProcess], unix.SIGKILL, nil, 0) // It may have ended.
	}
	m.group.KillFrozen()
}

func (m *machine) Destroy() (sandbox.Death, error) {
	m.Kill()
	m.awaitExit()
	protocol.CloseAll(m.takeGuestEnds())
	m.mu.Lock()
	var log []byte
	if m.files != nil {
		log = make([]byte, 4096)
		n, _ := unix.Read(m.files[protocol.HeldLog], log)
		log = log[:max(n, 0)]
		m.files = nil
		m.launcher.release(m.id)
	}
	m.mu.Unlock()
	death, err := m.remains.Destroy()
	death.Log = strings.TrimSpace(string(log))
	if rest, told := strings.CutPrefix(death.Log, protocol.CausePrefix); told {
		death.Cause, _, _ = strings.Cut(strings.ToValidUTF8(rest[:min(len(rest), 200)], ""), "\n")
	}
	return death, err
}

// awaitExit returns when the sentry has ended, and with it its PID namespace.
// On a failure it returns early, and removing the cgroup waits instead.
func (m *machine) awaitExit() {
	fd, err := m.duplicate(protocol.HeldProcess)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true)
	process := os.NewFile(uintptr(fd), "sentry")
	defer process.Close()
	raw, err := process.SyscallConn()
	if err != nil || process.SetDeadline(time.Now().Add(time.Minute)) != nil {
		return
	}
	_ = raw.Read(exited)
}

var errGone = errors.New("the sandbox's sentry is gone")

// remains is a sandbox's cgroup. By itself, it is a machine that nothing can reach any more.
type remains struct {
	id    string
	group cgroup.Group
	host  *gpu.Host
}

func (b *Runtime) remainsOf(id string) remains { return remains{id, b.cgroups.Group(id), b.gpus} }

func (r remains) ID() string { return r.id }

func (remains) Channel() (io.ReadCloser, io.WriteCloser, error) { return nil, nil, errGone }

func (remains) NIC() (int, error) { return 0, errGone }

func (remains) Snapshot(context.Context, sandbox.SaveOptions) (sandbox.Snapshot, error) {
	return nil, errGone
}

func (remains) Continue(context.Context) error { return errGone }

func (remains) Resize(context.Context, sandbox.Resources, sandbox.Resources) error { return errGone }

func (remains) Mount(context.Context, []sandbox.Mount, int) error { return errGone }

func (remains) Measure(context.Context) (sandbox.Contents, error) { return sandbox.Contents{}, errGone }

func (r remains) SetIdle(idle bool) error { return r.group.SetIdle(idle) }

func (r remains) MemoryInUse() sandbox.Usage { return sandbox.Usage{r.id: r.group.MemoryInUse()} }

func (remains) DiskInUse() sandbox.Usage { return nil }

func (r remains) CPUTime() time.Duration { return r.group.CPUTime() }

func (r remains) Kill() { r.group.KillFrozen() }

func (r remains) Destroy() (sandbox.Death, error) {
	death, err := sandbox.Death{OutOfMemory: r.group.OOMKilled()}, r.group.Destroy()
	if err == nil { // Only now has it surely closed them.
		r.host.Free(func(id string) bool { return id == r.id })
	}
	return death, err
}
