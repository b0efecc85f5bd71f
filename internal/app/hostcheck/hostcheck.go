// Package hostcheck finds out whether a host can run a server, for `ramet doctor` and for the server's start.
package hostcheck

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/host"
	"ramet/internal/sys/rootless"
)

// Check is one thing that a server needs of its host.
type Check struct {
	Name  string `json:"name"`
	OK    bool   `json:"ok"`
	Found string `json:"found"`
	// Remedy says how to get what is missing.
	Remedy string `json:"remedy,omitempty"`
}

func passed(name, found string) Check { return Check{Name: name, OK: true, Found: found} }

func failed(name, found, remedy string) Check { return Check{Name: name, Found: found, Remedy: remedy} }

// Options are the server's settings that decide what it needs of the host.
type Options struct {
	DataDir      string
	CgroupParent string
	// NoLimits says that the server uses no cgroups.
	NoLimits bool
}

// Run makes every check. It changes nothing on the host.
func Run(options Options) []Check {
	checks := []Check{checkPrivileges(), checkKernel(), checkSeccomp(), checkPtrace(), checkDataDir(options.DataDir), checkImageTools(), checkMicroVMs()}
	if options.NoLimits {
		return checks
	}
	return append(checks, checkCgroups(options.CgroupParent))
}

func checkUserNamespaces() Check {
	err := rootless.Probe()
	if err == nil {
		return passed("privileges", fmt.Sprintf("user %d, with user namespaces", os.Geteuid()))
	}
	remedy := "sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1"
	if sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1" {
		remedy = "install Ramet's AppArmor profile, as its package does"
	}
	found := fmt.Sprintf("user %d, who gets no user namespace (%v)", os.Geteuid(), err)
	return failed("privileges", found, "run the server with sudo, or "+remedy)
}

// sysctl returns a kernel setting, or nothing if the kernel lacks it.
func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}

func checkPrivileges() Check {
	if rootless.Is() {
		return checkUserNamespaces()
	}
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL
	if err != nil || sets[0].Effective&needed != needed {
		return failed("privileges", "root, with too few capabilities", "in a container, run it with --privileged")
	}
	return passed("privileges", "root")
}

func checkKernel() Check {
	var name unix.Utsname
	_ = unix.Uname(&name) // This call cannot fail.
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	if size := os.Getpagesize(); size != 4096 { // Snapshots and images are laid out in pages of 4 KiB.
		return failed("kernel", fmt.Sprintf("Linux %s, with pages of %d KiB", release, size>>10), "use a kernel with pages of 4 KiB")
	}
	found := fmt.Sprintf("Linux %s on %s", release, runtime.GOARCH)
	if major < 5 || (major == 5 && minor < 10) {
		return failed("kernel", found, "use Linux 5.10 or later")
	}
	return passed("kernel", found)
}

func checkSeccomp() Check {
	if !strings.Contains(sysctl("kernel/seccomp/actions_avail"), "trap") {
		return failed("seccomp", "missing", "use a kernel with CONFIG_SECCOMP_FILTER")
	}
	return passed("seccomp", "available")
}

// checkPtrace checks that a sentry, which has no privileges, may trace its own children.
func checkPtrace() Check {
	if scope := sysctl("kernel/yama/ptrace_scope"); scope > "1" {
		return failed("ptrace", "kernel.yama.ptrace_scope is "+scope, "sysctl kernel.yama.ptrace_scope=1 (from 3, it takes a reboot)")
	}
	return passed("ptrace", "a process may trace its children")
}

func checkCgroups(parent string) Check {
	if rootless.Is() {
		delegated, err := cgroup.Delegated(parent)
		if err != nil {
			return failed("cgroups", err.Error(), "run the server with sudo, or have systemd delegate cpu, memory and pids to this user, or pass --no-limits")
		}
		return passed("cgroups", "delegated, under "+delegated)
	}
	mounts, err := cgroup.FindMounts()
	if err != nil {
		return failed("cgroups", err.Error(), "mount cgroup2 on /sys/fs/cgroup, and boot without cgroup_disable=")
	}
	found := "v1"
	if mounts.V2 {
		found = "v2"
	}
	if unix.Access(mounts.Memory, unix.W_OK) == unix.EROFS {
		return failed("cgroups", found+", read-only", "mount /sys/fs/cgroup writable; in a container, use --privileged --cgroupns=host")
	}
	return passed("cgroups", found)
}

func checkDataDir(dataDir string) Check {
	const name = "data directory"
	existing, info := nearestExisting(dataDir)
	if info.Flags&(unix.ST_NOEXEC|unix.ST_RDONLY) != 0 {
		return failed(name, dataDir+" is mounted noexec or read-only", "pass --data with a directory on another file system")
	}
	if info.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return failed(name, dataDir+" is on overlayfs, which cannot prove that a shared layer has no writer", "pass --data with a directory on another file system; in a container, mount a volume there")
	}
	if unix.Access(existing, unix.W_OK) != nil {
		return failed(name, "this user cannot write to "+existing, "pass --data with another directory")
	}
	free, _ := host.FreeDisk(existing)
	found := fmt.Sprintf("%s, %.1f GiB free", dataDir, float64(free)/(1<<30))
	if info.Type == unix.TMPFS_MAGIC {
		found += ", in memory: the sandboxes' files count against their memory limits"
	}
	return passed(name, found)
}

// nearestExisting returns a directory, or its nearest parent if it has yet to be made, and the file system that it is on.
func nearestExisting(dir string) (path string, info unix.Statfs_t) {
	path, _ = filepath.Abs(dir)
	for {
		err := unix.Statfs(path, &info)
		parent := filepath.Dir(path)
		if err == nil || parent == path {
			return path, info
		}
		path = parent
	}
}

func checkImageTools() Check {
	const name = "base template"
	if cached := builtin.Base.Cached(); cached != "" {
		return passed(name, "built, in "+filepath.Dir(cached))
	}
	tools := builtin.BaseTools
	packages := "mmdebstrap erofs-utils"
	if rootless.Is() {
		tools = append([]string{"newuidmap"}, tools...)
		packages += " uidmap"
	}
	var missing []string
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			missing = append(missing, tool)
		}
	}
	if len(missing) > 0 {
		return failed(name, "not built, and the host lacks "+strings.Join(missing, " and "), "apt-get install "+packages)
	}
	return passed(name, "will be built at the first start")
}

func describeMicroVMSupport() string {
	if runtime.GOARCH != "amd64" {
		return "none, since they need x86-64"
	}
	if rootless.Is() {
		return "none, since they need root"
	}
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return "only emulated, since there is no /dev/kvm"
	}
	return "/dev/kvm is there; the first microVM shows whether it works"
}

// checkMicroVMs only informs, since a server runs without microVMs.
func checkMicroVMs() Check {
	found := describeMicroVMSupport()
	if kit := builtin.MicroVMKit.Cached(); kit != "" {
		found += "; their kit is built, in " + filepath.Dir(kit)
	}
	return passed("microVMs", found)
}
