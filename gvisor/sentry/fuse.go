package main

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// fuseDisk keeps the copies of FUSE's mapped files on the sandbox's disk, where forks share them. It implements fuse.LocalDisk.
type fuseDisk struct{ sentry *sentry }

func (d fuseDisk) Context() context.Context { return d.sentry.kernel.SupervisorContext() }

func (d fuseDisk) NewFile() (*vfs.FileDescription, error) {
	ctx := d.Context()
	options := &vfs.MountOptions{Internal: true, Flags: vfs.MountFlags{NoATime: true}}
	mount := d.sentry.kernel.VFS().NewDisconnectedMount(d.sentry.disk.Files, nil, options)
	defer mount.DecRef(ctx)
	return tmpfs.NewMemfd(ctx, auth.CredentialsFromContext(ctx), mount, false, "fuse")
}
