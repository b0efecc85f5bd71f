package vmm

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"ramet/internal/backend/protocol"

	"golang.org/x/sys/unix"
)

// enterJail leaves the process as a user of its own, in a read-only root that has only the runtime's
// VM assets, a few devices, and its own processes. It inherits the launcher's empty network.
func enterJail(runtimeDir string, uid int, accel string) error {
	devices := []string{"null", "urandom"}
	if accel == protocol.KVM {
		devices = append(devices, "kvm")
	}
	steps := []func() error{
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return unix.Mount(runtimeDir, runtimeDir, "", unix.MS_BIND, "") },
		func() error { return unix.Chdir(runtimeDir) },
		func() error {
			return unix.Mount("", ".", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
		},
		func() error {
			return unix.Mount("proc", "jail/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "subset=pid")
		},
		func() error {
			return unix.Mount("dev", "jail/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=4k")
		},
		func() error { return copyDevices(devices, "jail/dev", uid) },
		// The host's other mounts would otherwise stay busy.
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		// A process in a chroot can make no user namespace.
		func() error { return unix.Chroot("jail") },
		func() error { return unix.Chdir("/") },
		// A huge page would count as written, and be copied, as a whole.
		func() error { return unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) },
		func() error { return errors.Join(syscall.Setgroups(nil), syscall.Setgid(uid), syscall.Setuid(uid)) },
		// So QEMU, which has the same user, cannot trace it or reach its files.
		func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) },
		installFilter,
	}
	for i, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func copyDevices(names []string, dir string, uid int) error {
	for _, name := range names {
		var device unix.Stat_t
		if err := unix.Stat("/dev/"+name, &device); err != nil {
			return &os.PathError{Op: "find", Path: "/dev/" + name, Err: err}
		}
		if err := unix.Mknod(dir+"/"+name, unix.S_IFCHR|0o600, int(device.Rdev)); err != nil {
			return err
		}
		if err := unix.Chown(dir+"/"+name, uid, uid); err != nil {
			return err
		}
	}
	return nil
}
