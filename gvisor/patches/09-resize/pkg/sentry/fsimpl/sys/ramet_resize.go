package sys

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// RenewCPUs builds devices/system of a sysfs again, for the CPUs that the kernel has now. The kernel must be paused.
func RenewCPUs(ctx context.Context, vfsfs *vfs.Filesystem) {
	fs, ok := vfsfs.Impl().(*filesystem)
	if !ok {
		return
	}
	devices, err := fs.RootDentry().WalkDentryTree(ctx, vfsfs.VirtualFilesystem(), fspath.Parse("devices"))
	if err != nil {
		return
	}
	defer devices.DecRef(ctx)
	children := &devices.Inode().(*dir).OrderedChildren
	devices.InvalidateChild(ctx, "system")
	if err := children.RemoveStatic(ctx, "system"); err != nil {
		return
	}
	creds := auth.CredentialsFromContext(ctx)
	system := fs.newDir(ctx, creds, defaultSysDirMode, map[string]kernfs.Inode{
		"cpu":  cpuDir(ctx, fs, creds),
		"node": fs.buildNUMATopology(ctx, creds, kernel.KernelFromContext(ctx).ApplicationCores()),
	})
	children.Populate(map[string]kernfs.Inode{"system": system})
}
