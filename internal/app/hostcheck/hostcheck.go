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

func check(name string, ok bool, found, remedy string) Check {
	if ok {
		remedy = ""
	}
	return Check{Name: name, OK: ok, Found: found, Remedy: remedy}
}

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
	found := fmt.Sprintf("user %d, with user namespaces", os.Geteuid())
	remedy := "sysctl user.max_user_namespaces=10000 kernel.unprivileged_userns_clone=1"
	err := rootless.Probe()
	if err != nil {
		found = fmt.Sprintf("user %d, who gets no user namespace (%v)", os.Geteuid(), err)
	}
	if restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"); string(restricted) == "1\n" {
		remedy = "install Ramet's AppArmor profile, as its package does"
	}
	return check("privileges", err == nil, found, "run the server with sudo, or "+remedy)
}

func checkPrivileges() Check {
	if rootless.Is() {
		return checkUserNamespaces()
	}
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL
	if err != nil || sets[0].Effective&needed != needed {
		return check("privileges", false, "root, with too few capabilities", "in a container, run it with --privileged")
	}
	return check("privileges", true, "root", "")
}

func checkKernel() Check {
	var name unix.Utsname
	_ = unix.Uname(&name) // It cannot fail.
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	if size := os.Getpagesize(); size != 4096 { // Snapshots and images are laid out in pages of 4 KiB.
		return check("kernel", false, fmt.Sprintf("Linux %s, with pages of %d KiB", release, size>>10), "use a kernel with pages of 4 KiB")
	}
	return check("kernel", major > 5 || (major == 5 && minor >= 10), fmt.Sprintf("Linux %s on %s", release, runtime.GOARCH), "use Linux 5.10 or later")
}

func checkSeccomp() Check {
	actions, _ := os.ReadFile("/proc/sys/kernel/seccomp/actions_avail")
	if !strings.Contains(string(actions), "trap") {
		return check("seccomp", false, "missing", "use a kernel with CONFIG_SECCOMP_FILTER")
	}
	return check("seccomp", true, "available", "")
}

// checkPtrace checks that a sentry, which has no privileges, may trace its own children.
func checkPtrace() Check {
	content, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if scope := strings.TrimSpace(string(content)); scope > "1" {
		return check("ptrace", false, "kernel.yama.ptrace_scope is "+scope, "sysctl kernel.yama.ptrace_scope=1 (from 3, it takes a reboot)")
	}
	return check("ptrace", true, "a process may trace its children", "")
}

func checkCgroups(parent string) Check {
	if rootless.Is() {
		delegated, err := cgroup.Delegated(parent)
		if err != nil {
			return check("cgroups", false, err.Error(), "run the server with sudo, or have systemd delegate cpu, memory and pids to this user, or pass --no-limits")
		}
		return check("cgroups", true, "delegated, under "+delegated, "")
	}
	mounts, err := cgroup.FindMounts()
	if err != nil {
		return check("cgroups", false, err.Error(), "mount cgroup2 on /sys/fs/cgroup, and boot without cgroup_disable=")
	}
	found := "v1"
	if mounts.V2 {
		found = "v2"
	}
	if unix.Access(mounts.Memory, unix.W_OK) == unix.EROFS {
		return check("cgroups", false, found+", read-only", "mount /sys/fs/cgroup writable; in a container, use --privileged --cgroupns=host")
	}
	return check("cgroups", true, found, "")
}

func checkDataDir(dataDir string) Check {
	const name = "data directory"
	existing, _ := filepath.Abs(dataDir)
	var info unix.Statfs_t
	for unix.Statfs(existing, &info) != nil && existing != "/" {
		existing = filepath.Dir(existing)
	}
	if info.Flags&(unix.ST_NOEXEC|unix.ST_RDONLY) != 0 {
		return check(name, false, dataDir+" is mounted noexec or read-only", "pass --data with a directory on another file system")
	}
	if info.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return check(name, false, dataDir+" is on overlayfs, which cannot prove that a shared layer has no writer", "pass --data with a directory on another file system; in a container, mount a volume there")
	}
	if unix.Access(existing, unix.W_OK) != nil {
		return check(name, false, "this user cannot write to "+existing, "pass --data with another directory")
	}
	free, _ := host.FreeDisk(existing)
	found := fmt.Sprintf("%s, %.1f GiB free", dataDir, float64(free)/(1<<30))
	if info.Type == unix.TMPFS_MAGIC {
		found += ", in memory: the sandboxes' files count against their memory limits"
	}
	return check(name, true, found, "")
}

func checkImageTools() Check {
	const name = "base template"
	if cached := builtin.Base.Cached(); cached != "" {
		return check(name, true, "built, in "+filepath.Dir(cached), "")
	}
	tools := builtin.BaseTools
	packages := "mmdebstrap erofs-utils debian-archive-keyring"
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
		return check(name, false, "not built, and the host lacks "+strings.Join(missing, " and "), "apt-get install "+packages)
	}
	return check(name, true, "will be built at the first start", "")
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
	return check("microVMs", true, found, "")
}
