package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Mount shows one of the host's files or directories to a helper.
type Mount struct {
	Source, Target string
	IsWritable     bool
}

// EnterWithFiles is Enter for a helper that works on some of the server's files, and so stays the server's user.
// It has no capability, and sees nothing but the mounts. It must have been started with CLONE_NEWNS.
func EnterWithFiles(mounts []Mount, allowed Calls) error {
	if err := changeRoot(os.Args[2], mounts); err != nil {
		return fmt.Errorf("make the jail's root: %w", err)
	}
	// A build with cgo, such as the one that looks for races, cannot do this on all threads. Its filter still allows no call that mounts.
	if err := dropCapabilities(); err != nil && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return installFilter(allowed)
}

const noPrograms = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

func changeRoot(root string, mounts []Mount) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Mount("jail", root, "tmpfs", noPrograms, "mode=0700,size=4k"); err != nil {
		return os.NewSyscallError("mount", err)
	}
	for _, mount := range mounts {
		if err := mount.bindBelow(root); err != nil {
			return fmt.Errorf("mount %s: %w", mount.Source, err)
		}
	}
	if err := remount(root, unix.MS_RDONLY); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Chdir(root); err != nil {
		return err
	}
	// This lets go of the host's other mounts. It cannot work where the host's root is its initial RAM disk.
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("chroot", unix.Chroot("."))
	}
	return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH))
}

func (m Mount) bindBelow(root string) error {
	target := filepath.Join(root, m.Target)
	if err := makeMountPoint(m.Source, target); err != nil {
		return err
	}
	if err := unix.Mount(m.Source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if m.IsWritable {
		return remount(target, 0)
	}
	return remount(target, unix.MS_RDONLY)
}

func makeMountPoint(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return os.MkdirAll(target, 0o700)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	return os.WriteFile(target, nil, 0o400)
}

func remount(target string, flags uintptr) error {
	return unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|noPrograms|flags, "")
}
