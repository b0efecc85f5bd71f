package launcher

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/rootless"
)

// Each sentry gets a user of its own from a range that neither distributions
// nor systemd hand out, so the kernel's per-user limits are per sandbox too.
const (
	firstUID = 0x7000_0000
	uidCount = 1 << 24
	nobody   = 65534
)

// jail starts sentries with no privileges, in a root that holds only their
// program, and in a PID namespace of their own. They inherit the launcher's
// empty network and IPC namespaces.
type jail struct {
	root string
	// vmm is set in a microVM's runtime. That program makes its own jail, which takes mounts.
	vmm        string
	uniqueUIDs bool

	mu    sync.Mutex
	uids  map[int]uint32 // by pid
	inUse map[uint32]bool
}

func newJail(runtimeDir string) (*jail, error) {
	j := &jail{
		root:       filepath.Join(runtimeDir, "jail"),
		uniqueUIDs: hasAllUsers(),
		uids:       make(map[int]uint32),
		inUse:      make(map[uint32]bool),
	}
	// A child's descriptor table is as large as its parent's highest descriptor.
	// Growing it later, with threads running, waits for an RCU grace period.
	if _, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 255); err != nil {
		return nil, err
	}
	vmm := filepath.Join(runtimeDir, protocol.VMMFile)
	if unix.Access(vmm, unix.X_OK) == nil {
		j.vmm = vmm
		return j, nil
	}
	cacheInHugePages(filepath.Join(j.root, "sentry"))
	if err := j.writeProcFiles(); err != nil {
		return nil, err
	}
	if rootless.Is() {
		return j, j.makeReadOnly()
	}
	return j, nil
}

// hasAllUsers is false in a container that maps only some user ids.
func hasAllUsers() bool {
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	return strings.Join(strings.Fields(string(uidMap)), " ") == "0 0 4294967295"
}

// spawn returns protocol.SpawnedFiles descriptors.
func (j *jail) spawn(request *protocol.LauncherRequest) ([]int, error) {
	var pairs pairSet
	var control, log int
	files := make([]int, protocol.SpawnedFiles)
	files[protocol.HeldControl], control = pairs.add(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	// Nobody reads the log until the sentry has ended, so writing to a full one must not block.
	files[protocol.HeldLog], log = pairs.add(pipe(64 << 10))
	files[protocol.SpawnedChannelIn], files[protocol.HeldToGuest] = pairs.add(pipe(256 << 10))
	files[protocol.HeldFromGuest], files[protocol.SpawnedChannelOut] = pairs.add(pipe(256 << 10))
	files[protocol.HeldNIC], files[protocol.SpawnedNIC] = pairs.add(linkSockets())
	if pairs.err != nil {
		protocol.CloseAll(pairs.opened)
		return nil, pairs.err
	}
	pidfd, err := j.start(request, control, log)
	if err != nil {
		protocol.CloseAll(pairs.opened)
		return nil, err
	}
	files[protocol.HeldProcess] = pidfd
	protocol.CloseAll([]int{control, log})
	return files, nil
}

func (j *jail) start(request *protocol.LauncherRequest, control, log int) (pidfd int, err error) {
	// The lock is held across the fork, so that the child is known before it can be reaped.
	j.mu.Lock()
	defer j.mu.Unlock()
	uid := j.freeUIDLocked()
	cpus := strconv.Itoa(request.CPUs)
	sys := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true, PidFD: &pidfd}
	files := []uintptr{uintptr(log), uintptr(log), uintptr(log), protocol.ControlFD: uintptr(control)}
	var program string
	var argv []string
	if j.vmm == "" {
		program = "/sentry"
		argv = []string{"ramet-sentry", cpus}
		// Each has its own, since reads of one open file wait for each other.
		load, err := os.Open("/proc/loadavg")
		if err != nil {
			return 0, err
		}
		defer load.Close()
		files = append(files, load.Fd()) // It becomes protocol.LoadFD.
		sys.Chroot = j.root
		sys.Credential = &syscall.Credential{Uid: uid, Gid: uid}
	} else {
		program = j.vmm
		argv = []string{"ramet-vmm", filepath.Dir(j.vmm), cpus, fmt.Sprint(uid)}
		sys.Cloneflags |= unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	}
	prepareThread := func() error { return nil }
	switch {
	case rootless.Is():
		// There is no other user to become.
		sys.Credential = nil
		prepareThread = dropAmbientCapabilities
	case len(request.Devices) > 0:
		argv = append(argv, protocol.GPUArgument)
		prepareThread = func() error { return j.addDevices(request.Devices, int(uid)) }
	}
	pid, err := cgroup.StartAfter(prepareThread, request.Cgroup, program, argv, &syscall.ProcAttr{
		Dir: "/",
		// The collector is paced by the sentry itself, once it runs.
		Env:   []string{"GOMAXPROCS=" + cpus, "GOGC=off", "GODEBUG=containermaxprocs=0,memprofilerate=0", "TZ=UTC"},
		Files: files,
		Sys:   sys,
	})
	if err != nil {
		return 0, fmt.Errorf("start a sentry: %w", err)
	}
	j.uids[pid] = uid
	j.inUse[uid] = true
	// If the host runs out of memory after all, a sandbox should go before the server.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("500"), 0)
	return pidfd, nil
}

func (j *jail) freeUIDLocked() uint32 {
	if !j.uniqueUIDs {
		return nobody
	}
	for {
		uid := firstUID + rand.Uint32N(uidCount)
		if !j.inUse[uid] {
			return uid
		}
	}
}

// dropAmbientCapabilities leaves this thread's child with no capability once its program starts.
func dropAmbientCapabilities() error {
	return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
}

func (j *jail) reap() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for {
		pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		delete(j.inUse, j.uids[pid])
		delete(j.uids, pid)
	}
}
