// Package rootless lets a server without root jail its children.
//
// The server itself stays in its user's namespace. From there it may signal and
// inspect all that is in the namespaces of its user, those of an earlier server too.
package rootless

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Is reports whether this process has no root, not even in a user namespace.
func Is() bool { return ownUID != 0 }

var ownUID = os.Geteuid()

// Grant gives a child a user namespace, and capabilities in it. Root's children need neither.
func Grant(child *syscall.SysProcAttr, capabilities ...uintptr) *syscall.SysProcAttr {
	const nobody = 65534 // As root there, it would get all capabilities back with each program.
	if Is() {
		child.Cloneflags |= unix.CLONE_NEWUSER
		child.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: ownUID, Size: 1}}
		child.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
		child.AmbientCaps = capabilities
	}
	return child
}

// Probe returns the reason why Grant would not work, if there is one.
func Probe() error {
	child := Grant(&syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Chroot: "/"})
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: child})
	if errors.Is(err, unix.ENOENT) { // All went well but the last step, which is to find the program.
		return nil
	}
	return err
}
