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

// Probe says why Grant would not work.
func Probe() error {
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: Grant(&syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Chroot: "/"})})
	if errors.Is(err, unix.ENOENT) { // All went well but the last step, which is to find the program.
		return nil
	}
	return err
}

// VolumeOwner is the built-in templates' user, and the first of most images.
const VolumeOwner = 1000

// GuestOwner returns whose a volume's file is to a guest. Without root no file can be given away, so all are VolumeOwner's.
func GuestOwner(uid, gid uint32) (uint32, uint32) {
	if Is() && uid == uint32(ownUID) {
		return VolumeOwner, VolumeOwner
	}
	return uid, gid
}

// HostOwner returns what to pass to chown, which without root is to change nothing.
func HostOwner(uid, gid int) (int, int) {
	if Is() {
		return -1, -1
	}
	return uid, gid
}

// HostMode keeps a server without root from locking itself out of a file.
func HostMode(mode uint32, isDirectory bool) uint32 {
	if !Is() {
		return mode
	} else if isDirectory {
		return mode | 0o700
	}
	return mode | 0o600
}
