package launcher

import (
	"encoding/binary"
	"errors"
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
	j := &jail{root: filepath.Join(runtimeDir, "jail"), uids: make(map[int]uint32), inUse: make(map[uint32]bool)}
	// A container may have too few users.
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	j.uniqueUIDs = strings.Join(strings.Fields(string(uidMap)), " ") == "0 0 4294967295"

	// A child's descriptor table is as large as its parent's highest descriptor.
	// Growing it later, with threads running, waits for an RCU grace period.
	if _, err := unix.FcntlInt(2, unix.F_DUPFD_CLOEXEC, 255); err != nil {
		return nil, err
	}
	if vmm := filepath.Join(runtimeDir, protocol.VMMFile); unix.Access(vmm, unix.X_OK) == nil {
		j.vmm = vmm
		return j, nil
	}
	if err := j.furnish(); err != nil || !rootless.Is() {
		return j, err
	}
	return j, j.makeReadOnly()
}

// makeReadOnly is for sentries that run as the jail's owner. The launcher then has mounts of its own.
func (j *jail) makeReadOnly() error {
	var mounted unix.Statfs_t
	if err := errors.Join(unix.Statfs(j.root, &mounted), unix.Mount(j.root, j.root, "", unix.MS_BIND, "")); err != nil {
		return err
	}
	locked := uintptr(mounted.Flags) & (unix.MS_NOSUID | unix.MS_NODEV) // A user namespace may not clear them.
	return unix.Mount("", j.root, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|locked, "")
}

// furnish writes the few files of /proc that a sentry reads as it starts.
func (j *jail) furnish() error {
	unix.Umask(0o022)
	minAddress, minAddressErr := os.ReadFile("/proc/sys/vm/mmap_min_addr")
	cpuInfo, cpuInfoErr := os.ReadFile("/proc/cpuinfo")
	auxv, auxvErr := unix.Auxv()
	if err := errors.Join(minAddressErr, cpuInfoErr, auxvErr); err != nil {
		return err
	}
	firstCPU, _, _ := strings.Cut(string(cpuInfo), "\n\n")
	var capabilities []byte // The other entries would give away the launcher's addresses.
	for _, entry := range auxv {
		const atHWCap, atHWCap2 = 16, 26
		if entry[0] == atHWCap || entry[0] == atHWCap2 {
			capabilities = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(capabilities, uint64(entry[0])), uint64(entry[1]))
		}
	}
	for name, content := range map[string][]byte{
		"sys/vm/mmap_min_addr": minAddress,
		"cpuinfo":              []byte(firstCPU + "\n"),
		"self/auxv":            capabilities,
		"self/maps":            nil, // Systrap then tries another random address if its first is taken.
	} {
		name = filepath.Join(j.root, "proc", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// spawn returns protocol.SpawnedFiles descriptors.
func (j *jail) spawn(request *protocol.LauncherRequest) (_ []int, err error) {
	var opened []int
	pair := func(ends [2]int, pairErr error) (int, int) {
		if pairErr != nil {
			err = pairErr
		} else {
			opened = append(opened, ends[:]...)
		}
		return ends[0], ends[1]
	}
	files := make([]int, protocol.SpawnedFiles)
	var control, log int
	files[protocol.HeldControl], control = pair(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	// Nobody reads the log until the sentry has ended, so writing to a full one must not block.
	files[protocol.HeldLog], log = pair(pipe(64 << 10))
	files[protocol.SpawnedChannelIn], files[protocol.HeldToGuest] = pair(pipe(256 << 10))
	files[protocol.HeldFromGuest], files[protocol.SpawnedChannelOut] = pair(pipe(256 << 10))
	files[protocol.HeldNIC], files[protocol.SpawnedNIC] = pair(cable())
	if err == nil {
		files[protocol.HeldProcess], err = j.start(request, control, log)
	}
	if err != nil {
		protocol.CloseAll(opened)
		return nil, err
	}
	protocol.CloseAll([]int{control, log})
	return files, nil
}

func pipe(size int) (ends [2]int, err error) {
	if err = unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err == nil {
		_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, size) // A smaller one is only slower.
	}
	return ends, err
}

func cable() (ends [2]int, err error) {
	const queued = 2 << 20 // The kernel doubles it, and takes it only as it is used.
	ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	for _, fd := range ends {
		if err == nil && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, queued) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, queued) // A container gets less, which is only slower.
		}
	}
	return ends, err
}

func (j *jail) start(request *protocol.LauncherRequest, control, log int) (pidfd int, err error) {
	j.mu.Lock() // Held across the fork, so that the child is known before it can be reaped.
	defer j.mu.Unlock()
	uid := uint32(nobody)
	for j.uniqueUIDs && (uid == nobody || j.inUse[uid]) {
		uid = firstUID + rand.Uint32N(uidCount)
	}
	cpus := strconv.Itoa(request.CPUs)
	program, argv, attributes := "/sentry", []string{"ramet-sentry", cpus}, &syscall.ProcAttr{
		Dir: "/",
		// The collector is paced by the sentry itself, once it runs.
		Env:   []string{"GOMAXPROCS=" + cpus, "GOGC=off", "GODEBUG=containermaxprocs=0,memprofilerate=0", "TZ=UTC"},
		Files: []uintptr{uintptr(log), uintptr(log), uintptr(log), protocol.ControlFD: uintptr(control)},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true, PidFD: &pidfd},
	}
	if j.vmm == "" {
		attributes.Sys.Chroot, attributes.Sys.Credential = j.root, &syscall.Credential{Uid: uid, Gid: uid}
	} else {
		program, argv = j.vmm, []string{"ramet-vmm", filepath.Dir(j.vmm), cpus, fmt.Sprint(uid)}
		attributes.Sys.Cloneflags |= unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	}
	prepare := func() error { return nil }
	if rootless.Is() { // There is no other user to become. Without these, it has no capability once its program starts.
		attributes.Sys.Credential, prepare = nil, func() error { return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) }
	} else if len(request.Devices) > 0 {
		argv, prepare = append(argv, protocol.GPUArgument), func() error { return j.addDevices(request.Devices, int(uid)) }
	}
	pid, err := cgroup.StartAfter(prepare, request.Cgroup, program, argv, attributes)
	if err != nil {
		return 0, fmt.Errorf("start a sentry: %w", err)
	}
	j.uids[pid], j.inUse[uid] = uid, true
	// If the host runs out of memory after all, a sandbox should go before the server.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("500"), 0)
	return pidfd, nil
}

// addDevices gives this thread, and so its child, a jail of its own with a /dev.
func (j *jail) addDevices(devices map[string]uint64, uid int) error {
	dir := filepath.Join(j.root, "dev")
	if err := errors.Join(os.MkdirAll(dir, 0o755), unix.Unshare(unix.CLONE_NEWNS)); err != nil {
		return err
	} else if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	} else if err := unix.Mount("dev", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=0755,size=4k"); err != nil {
		return err
	}
	for name, number := range devices {
		name = filepath.Join(dir, filepath.Base(name))
		if err := errors.Join(unix.Mknod(name, unix.S_IFCHR|0o600, int(number)), os.Chown(name, uid, uid)); err != nil {
			return err
		}
	}
	return nil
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
