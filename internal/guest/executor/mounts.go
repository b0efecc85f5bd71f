package executor

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
)

// memoryDir gets a tmpfs, for the files that are mounted into the root and must never reach a disk.
const memoryDir = "/run/executor"

// mount is one mount in a command's root. It binds Source if it has no Type.
type mount struct {
	Source, Target string
	Type, Options  string
	Flags          uintptr
}

const noPrivileges = unix.MS_NOSUID | unix.MS_NODEV

// prepareMounts returns the mounts that every command gets, and then the plan's. It makes the files that they bind.
func prepareMounts(command *plan.Command) ([]mount, error) {
	if err := os.MkdirAll(memoryDir, 0o700); err != nil {
		return nil, err
	}
	if err := unix.Mount("tmpfs", memoryDir, "tmpfs", noPrivileges, "mode=0700"); err != nil {
		return nil, &os.PathError{Op: "mount", Path: memoryDir, Err: err}
	}
	const hostsFile = memoryDir + "/hosts"
	hosts := "127.0.0.1\tlocalhost " + command.Hostname + "\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	if err := os.WriteFile(hostsFile, []byte(hosts), 0o644); err != nil {
		return nil, err
	}
	mounts := []mount{
		{Source: "proc", Target: "/proc", Type: "proc", Flags: noPrivileges | unix.MS_NOEXEC},
		{Source: "/sys", Target: "/sys"},
		{Source: "/dev", Target: "/dev"},
		{Source: "/etc/resolv.conf", Target: "/etc/resolv.conf"},
		{Source: hostsFile, Target: "/etc/hosts"},
	}
	for i, planned := range command.Mounts {
		m, err := prepareMount(planned, path.Join(memoryDir, strconv.Itoa(i)))
		if err != nil {
			return nil, fmt.Errorf("the mount at %s: %w", planned.Target, err)
		}
		mounts = append(mounts, m)
	}
	return mounts, nil
}

// prepareMount may make a file with the name ownFile.
func prepareMount(planned plan.Mount, ownFile string) (m mount, err error) {
	m = mount{Source: ownFile, Target: planned.Target}
	if planned.ReadOnly {
		m.Flags = unix.MS_RDONLY
	}
	switch {
	case planned.Bind != nil:
		m.Source, err = resolveSource(planned.Bind)
	case planned.Tmpfs != nil:
		m.Source = "tmpfs"
		m.Type = "tmpfs"
		m.Flags |= unix.MS_NOSUID
		if planned.Tmpfs.Bytes > 0 {
			m.Options = fmt.Sprint("size=", planned.Tmpfs.Bytes)
		}
	case planned.Secret != nil:
		m.Flags = unix.MS_RDONLY | noPrivileges
		err = writeSecret(ownFile, planned.Secret)
	case planned.SSH != nil:
		err = serveAgent(ownFile, planned.SSH)
	}
	return m, err
}

func resolveSource(source *plan.Source) (string, error) {
	resolved, err := fs.RootPath(source.Root, source.Path)
	if err != nil {
		return "", err
	}
	_, err = os.Lstat(resolved)
	if errors.Is(err, os.ErrNotExist) {
		return "", errNoSource(source.Path)
	}
	return resolved, err
}

func writeSecret(name string, secret *plan.Secret) error {
	if err := os.WriteFile(name, secret.Data, 0o600); err != nil {
		return err
	}
	return setAccess(name, secret.Access)
}

func setAccess(name string, access plan.Access) error {
	if err := os.Chown(name, int(access.UID), int(access.GID)); err != nil {
		return err
	}
	return os.Chmod(name, os.FileMode(access.Mode).Perm())
}

// attach makes the mount within a root, and first its mount point if that is missing.
func (m mount) attach(root string) error {
	target, err := fs.RootPath(root, m.Target)
	if err != nil {
		return err
	}
	if m.Type != "" {
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		return unix.Mount(m.Source, target, m.Type, m.Flags, m.Options)
	}
	if err := makeMountPointFor(m.Source, target); err != nil {
		return err
	}
	if err := unix.Mount(m.Source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if m.Flags == 0 {
		return nil
	}
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|m.Flags, "") // A new bind mount ignores its flags.
}

func makeMountPointFor(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return os.MkdirAll(target, 0o755)
	}
	if _, err := os.Lstat(target); err == nil {
		return nil
	}
	if err := os.MkdirAll(path.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, nil, 0o644)
}
