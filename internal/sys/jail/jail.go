// Package jail is for the server's own helper processes, which read hostile input: it starts one, and has it give up root.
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
)

// Place is where a kind of helper runs.
type Place struct {
	// Root is an empty directory, and Cgroup a directory in each hierarchy.
	Root   string
	Cgroup []string
}

// Start runs this program again with a command, in some more namespaces of its own.
func (p Place) Start(command string, namespaces uintptr, files ...uintptr) (*os.Process, error) {
	// The server's environment has its keys.
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool { return !strings.HasPrefix(setting, "SSL_CERT_") })
	pid, err := cgroup.Start(p.Cgroup, "/proc/self/exe", []string{"ramet", command, p.Root}, &syscall.ProcAttr{
		Dir: "/", Files: files, Env: append(env, "GORACE=halt_on_error=1"), // Only the tests' build looks for races.
		Sys: rootless.Grant(&syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | namespaces}, unix.CAP_SYS_CHROOT),
	})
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
	const nobody = 65534
	err := errors.Join(unix.Chroot(os.Args[2]), unix.Chdir("/"))
	if rootless.Is() {
		return errors.Join(err, dropCapabilities())
	}
	err = errors.Join(err, syscall.Setgroups(nil))
	if syscall.Setgid(uid) == unix.EINVAL { // A container may have too few users.
		uid = nobody
	}
	if err := errors.Join(err, syscall.Setgid(uid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	return nil
}

func dropCapabilities() error {
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0); errno != 0 {
		return fmt.Errorf("give up the capabilities: %w", errno)
	}
	return nil
}
