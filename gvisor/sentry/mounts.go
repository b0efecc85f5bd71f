package main

import (
	"fmt"
	"os"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/devices/memdev"
	"gvisor.dev/gvisor/pkg/sentry/devices/ttydev"
	"gvisor.dev/gvisor/pkg/sentry/devices/tundev"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/cgroup2fs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/dev"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/devpts"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/erofs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/fuse"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/mqfs"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/proc"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/sys"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/gvisor/sentry/disk"
	"ramet/internal/backend/protocol"
	"ramet/internal/storage/diskmeta"
)

// How a saved state names the host files that a restore must supply again.
var (
	rootID  = checkpoint.ResourceID{ContainerName: guestName, Path: "/"}
	agentID = checkpoint.ResourceID{ContainerName: guestName, Path: "agent"}
)

// mounter builds the guest's file systems at boot.
type mounter struct {
	ctx    context.Context
	kernel *kernel.Kernel
	creds  *auth.Credentials
	disk   *disk.Disk
	root   vfs.VirtualDentry
	// gpus is nil if there are none.
	gpus        *protocol.GPUs
	driverImage int
}

func (m *mounter) mountAll(request *protocol.SentryRequest, fds []int) (*vfs.MountNamespace, error) {
	files := m.kernel.VFS()
	if err := m.registerDrivers(); err != nil {
		return nil, err
	}
	gpuDevices, err := m.registerGPUs()
	if err != nil {
		return nil, fmt.Errorf("GPUs: %w", err)
	}
	// The root lies on an empty file system, so that a guest can pivot_root.
	namespace, err := files.NewMountNamespace(m.ctx, m.creds, "rootfs", tmpfs.Name, &vfs.MountOptions{ReadOnly: true, Locked: true}, m.kernel)
	if err != nil {
		return nil, err
	}
	diskMount, err := m.mountDisk(request, fds)
	if err != nil {
		return nil, err
	}
	defer diskMount.DecRef(m.ctx)
	root, err := m.mountRoot(fds[protocol.FileRootImage], diskMount)
	if err != nil {
		return nil, err
	}
	defer root.DecRef(m.ctx)
	m.root = namespace.Root(m.ctx)
	err = files.ConnectMountAt(m.ctx, m.creds, root, m.at(""))
	m.root.DecRef(m.ctx)
	if err != nil {
		return nil, err
	}
	m.root = namespace.Root(m.ctx)
	defer m.root.DecRef(m.ctx)

	for _, mount := range []struct {
		path, driver, options string
		internal              any
	}{
		{"/proc", proc.Name, "", &proc.InternalData{ContainerName: guestName}},
		{"/sys", sys.Name, "", &sys.InternalData{}},
		{"/sys/fs/cgroup", cgroup2fs.Name, "", nil},
		{"/dev", tmpfs.Name, "mode=0755,size=1m,nr_inodes=1024", nil},
		{"/dev/pts", devpts.Name, "newinstance,ptmxmode=0666", nil},
		{"/dev/shm", tmpfs.Name, fmt.Sprintf("mode=1777,size=%d,nr_inodes=%d", request.MemoryBytes/2, request.MaxFiles/8), nil},
	} {
		if err := files.MakeSyntheticMountpoint(m.ctx, mount.path, m.root, m.creds); err != nil {
			return nil, fmt.Errorf("%s: %w", mount.path, err)
		}
		if _, err := files.MountAt(m.ctx, m.creds, mount.driver, m.at(mount.path), mount.driver, mountOptions(mount.options, mount.internal)); err != nil {
			return nil, fmt.Errorf("%s: %w", mount.path, err)
		}
	}
	if err := m.mountDockerStorage(diskMount); err != nil {
		return nil, fmt.Errorf("%s: %w", dockerPath, err)
	}
	if err := m.addGPUs(gpuDevices); err != nil {
		return nil, fmt.Errorf("GPUs: %w", err)
	}
	return namespace, m.fillDev()
}

func (m *mounter) registerDrivers() error {
	files := m.kernel.VFS()
	for _, driver := range []vfs.FilesystemType{
		&cgroup2fs.FilesystemType{}, &devpts.FilesystemType{}, &fuse.FilesystemType{}, &mqfs.FilesystemType{}, &overlay.FilesystemType{},
		&proc.FilesystemType{}, &sys.FilesystemType{}, &tmpfs.FilesystemType{},
	} {
		files.MustRegisterFilesystemType(driver.Name(), driver, &vfs.RegisterFilesystemTypeOptions{AllowUserMount: true, AllowUserList: true})
	}
	files.MustRegisterFilesystemType(erofs.Name, &erofs.FilesystemType{}, &vfs.RegisterFilesystemTypeOptions{AllowUserList: true})
	if _, err := cgroup2fs.InitHierarchy(m.ctx, m.kernel); err != nil {
		return err
	}
	if err := memdev.Register(files); err != nil {
		return err
	}
	if err := tundev.Register(files); err != nil {
		return err
	}
	if err := fuse.Register(files); err != nil {
		return err
	}
	return ttydev.Register(files)
}

// mountRoot lays the sandbox's disk over the image.
func (m *mounter) mountRoot(imageFD int, diskMount *vfs.Mount) (*vfs.Mount, error) {
	image, err := m.mountImage(imageFD, rootID)
	if err != nil {
		return nil, fmt.Errorf("image: %w", err)
	}
	defer image.DecRef(m.ctx)
	upper, err := m.kernel.VFS().GetDentryAt(m.ctx, m.creds, within(diskMount, diskmeta.UpperDir), &vfs.GetDentryOptions{})
	if err != nil {
		return nil, err
	}
	defer upper.DecRef(m.ctx)
	options := mountOptions("", overlay.FilesystemOptions{
		UpperRoot:  upper,
		LowerRoots: []vfs.VirtualDentry{vfs.MakeVirtualDentry(image, image.Root())},
	})
	options.Flags.NoATime = true
	return m.kernel.VFS().MountDisconnected(m.ctx, m.creds, "root", overlay.Name, options)
}

// mountDisk returns the whole disk, to which no path of the guest's leads.
func (m *mounter) mountDisk(request *protocol.SentryRequest, fds []int) (*vfs.Mount, error) {
	files := m.kernel.VFS()
	options := mountOptions(
		fmt.Sprintf("mode=0755,size=%d,nr_inodes=%d", request.DiskBytes, disk.MaxFiles(request.DiskBytes)),
		tmpfs.FilesystemOpts{RootFileType: linux.S_IFDIR, MemoryFile: m.disk.Pages})
	options.Flags.NoATime = true // Otherwise each read would be a change to save.
	mount, err := files.MountDisconnected(m.ctx, m.creds, "", tmpfs.Name, options)
	if err != nil {
		return nil, fmt.Errorf("disk: %w", err)
	}
	if len(fds) > protocol.StartFiles {
		manifest := os.NewFile(uintptr(fds[protocol.StartFiles]), "manifest")
		defer manifest.Close()
		err = m.disk.Load(mount.Filesystem(), request.DiskBytes, manifest)
	} else {
		err = m.disk.Format(mount.Filesystem(), m.kernel.RealtimeClock().Now().Nanoseconds())
	}
	if err != nil {
		return nil, fmt.Errorf("manifest: %w", err)
	}
	return mount, nil
}

func (m *mounter) mountImage(fd int, id checkpoint.ResourceID) (*vfs.Mount, error) {
	options := mountOptions(fmt.Sprintf("ifd=%d", fd), erofs.InternalFilesystemOptions{UniqueID: id})
	options.ReadOnly = true
	return m.kernel.VFS().MountDisconnected(m.ctx, m.creds, "", erofs.Name, options)
}

// openAgent opens the agent on a mount that no path leads to, so that any
// image can host it and none can replace it.
func (m *mounter) openAgent(fd int) (*vfs.FileDescription, error) {
	image, err := m.mountImage(fd, agentID)
	if err != nil {
		return nil, err
	}
	defer image.DecRef(m.ctx)
	return m.kernel.VFS().OpenAt(m.ctx, m.creds, within(image, "ramet-guest"), &vfs.OpenOptions{Flags: linux.O_RDONLY, FileExec: true})
}

// fillDev makes the device nodes. gVisor's own /dev has no size limit.
func (m *mounter) fillDev() error {
	files := m.kernel.VFS()
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
	} {
		if err := files.SymlinkAt(m.ctx, m.creds, m.at("/dev/"+name), target); err != nil {
			return fmt.Errorf("/dev/%s: %w", name, err)
		}
	}
	return files.ForEachDevice(func(name string, _ vfs.DeviceKind, major, minor uint32, permissions uint16) error {
		if name == "" {
			return nil
		}
		mode := linux.FileMode(permissions) | linux.S_IFCHR
		return dev.CreateDeviceFile(m.ctx, files, m.creds, m.root, "/dev/"+name, major, minor, mode, nil, nil)
	})
}

func (m *mounter) at(path string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: m.root, Start: m.root, Path: fspath.Parse(path)}
}

func within(mount *vfs.Mount, path string) *vfs.PathOperation {
	root := vfs.MakeVirtualDentry(mount, mount.Root())
	return &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(path)}
}

func mountOptions(options string, internal any) *vfs.MountOptions {
	return &vfs.MountOptions{GetFilesystemOptions: vfs.GetFilesystemOptions{InternalMount: true, Data: options, InternalData: internal}}
}
