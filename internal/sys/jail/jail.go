// Package jail confines the server's helper processes, which read untrusted input. The server starts a helper with
// Place.Start, and the helper calls Enter to give up its files, its privileges and most system calls.
package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/rootless"
)

// The helpers' users, next to the sentries' range.
const (
	GatewayUID  = 0x6fff_ffff
	UnpackerUID = 0x6fff_fffe
	FrontendUID = 0x6fff_fff0
)

// Place is where a kind of helper runs.
type Place struct {
	// Root is an empty directory, and Cgroup a directory in each hierarchy.
	Root   string
	Cgroup []string
}

// Start runs this program again with a command. The helper gets PID and IPC namespaces of its own, and those in namespaces.
func (p Place) Start(command string, namespaces uintptr, files ...uintptr) (*os.Process, error) {
	// The server's environment has its keys, so the helper gets only the settings for certificates.
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool { return !strings.HasPrefix(setting, "SSL_CERT_") })
	env = append(env, "GORACE=halt_on_error=1") // Only the tests' build looks for races.
	child := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | namespaces}
	capabilities := []uintptr{unix.CAP_SYS_CHROOT}
	if namespaces&unix.CLONE_NEWNS != 0 {
		capabilities = append(capabilities, unix.CAP_SYS_ADMIN)
	}
	attributes := &syscall.ProcAttr{Dir: "/", Files: files, Env: env, Sys: rootless.Grant(child, capabilities...)}
	pid, err := cgroup.Start(p.Cgroup, "/proc/self/exe", []string{"ramet", command, p.Root}, attributes)
	if err != nil {
		return nil, err
	}
	return os.FindProcess(pid)
}

// StartedAs reports whether this process is a helper with a command.
func StartedAs(command string) bool { return len(os.Args) == 3 && os.Args[1] == command }

// Enter leaves a helper with no files and no privileges, and with only some system calls besides those of Go's runtime.
func Enter(uid int, allowed Calls) error {
	if err := dropPrivileges(uid); err != nil {
		return err
	}
	return installFilter(allowed)
}

func dropPrivileges(uid int) error {
	chrootErr := unix.Chroot(os.Args[2])
	chdirErr := unix.Chdir("/")
	if rootless.Is() {
		return errors.Join(chrootErr, chdirErr, dropCapabilities())
	}
	if err := errors.Join(chrootErr, chdirErr, becomeUser(uid)); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	return nil
}

// becomeUser gives up the user even if it could not give up the groups.
func becomeUser(uid int) error {
	const nobody = 65534
	groupsErr := syscall.Setgroups(nil)
	gidErr := syscall.Setgid(uid)
	if gidErr == unix.EINVAL { // A container may have too few users.
		uid = nobody
		gidErr = syscall.Setgid(uid)
	}
	uidErr := syscall.Setuid(uid)
	return errors.Join(groupsErr, gidErr, uidErr)
}

func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0)
	if errno != 0 {
		return fmt.Errorf("give up the capabilities: %w", errno)
	}
	return nil
}
