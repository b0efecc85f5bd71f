package fuse

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// harmlessInitFlags ask nothing of this kernel, but some daemons do not start without them.
const harmlessInitFlags = linux.FUSE_ASYNC_READ | linux.FUSE_EXPORT_SUPPORT | linux.FUSE_DONT_MASK

// checkMount refuses a host's descriptor, for which gVisor would make calls that the filter forbids, and a device that is in use.
// It also refuses a user namespace, whose ids gVisor does not translate: its daemon could offer root's set-id programs.
func checkMount(t *kernel.Task, creds *auth.Credentials, file *vfs.FileDescription) error {
	if !creds.HasCapabilityIn(linux.CAP_SYS_ADMIN, t.Kernel().RootUserNamespace()) {
		return linuxerr.EPERM
	}
	device, isDevice := file.Impl().(*DeviceFD)
	if !isDevice {
		return linuxerr.EINVAL
	}
	device.mu.Lock()
	defer device.mu.Unlock()
	if device.conn != nil {
		return linuxerr.EINVAL
	}
	return nil
}

// RegisterDentry implements kernfs.Inode.RegisterDentry.
func (i *inode) RegisterDentry(*kernfs.Dentry) { i.fs.CountKeptDentry() }

// countLookup takes the answer to a look-up that has checked the inode's name, for which the daemon will expect a FUSE_FORGET.
func (i *inode) countLookup(nodeID uint64) {
	if nodeID == i.nodeID {
		i.lookups.Add(1)
		return
	}
	i.fs.conn.forget(nodeID, 1)
}

// checkSetStat leaves permissions to the daemon, unless that has asked for the kernel's checks.
func (i *inode) checkSetStat(ctx context.Context, creds *auth.Credentials, opts *vfs.SetStatOptions) error {
	err := vfs.CheckSetStat(ctx, creds, opts, i.filemode(), nil, i.UID(), i.GID())
	isRefusal := linuxerr.Equals(linuxerr.EPERM, err) || linuxerr.Equals(linuxerr.EACCES, err)
	if isRefusal && !i.fs.opts.defaultPermissions {
		return nil
	}
	return err
}

// expireAttributes has the next stat ask the daemon, after a request that changes them.
func (i *inode) expireAttributes() {
	i.attrMu.Lock()
	defer i.attrMu.Unlock()
	i.expireAttributesLocked()
}

func (i *inode) expireAttributesLocked() { i.attrTime = ktime.ZeroTime }

// admits also lets the guest agent in, if it acts as root or as the mount's owner. The file API needs that.
func (i *inode) admits(ctx context.Context, creds *auth.Credentials) bool {
	if i.allowCredentials(creds) {
		return true
	}
	t := kernel.TaskFromContext(ctx)
	return t != nil && isAgent(t) && (creds.FilesystemKUID == auth.RootKUID || creds.FilesystemKUID == i.fs.opts.uid)
}

func isAgent(t *kernel.Task) bool { return t.TGIDInRoot() == 1 }

// checkCaller refuses those who must not wait, not even for the locks of a task that waits for the daemon.
// One is the sentry itself, which resolves paths when it mounts a volume or resizes /dev/shm.
// The other is a child of the agent that has yet to exec, for which the whole agent waits. The agent knows this errno.
func checkCaller(ctx context.Context) error {
	t := blockingTask(ctx)
	if t == nil {
		return linuxerr.EACCES
	}
	parent := t.Parent()
	if parent != nil && isAgent(parent) && sharesMemory(t, parent) {
		return linuxerr.EREMOTE
	}
	return nil
}

func sharesMemory(t, other *kernel.Task) (shares bool) {
	other.WithMuLocked(func(other *kernel.Task) { shares = other.MemoryManager() == t.MemoryManager() })
	return shares
}

// GetDentryAt implements vfs.FilesystemImpl.GetDentryAt.
func (fs *filesystem) GetDentryAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.GetDentryOptions) (*vfs.Dentry, error) {
	if err := checkCaller(ctx); err != nil {
		return nil, err
	}
	return fs.Filesystem.GetDentryAt(ctx, rp, opts)
}

// OpenAt implements vfs.FilesystemImpl.OpenAt.
func (fs *filesystem) OpenAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	if err := checkCaller(ctx); err != nil {
		return nil, err
	}
	return fs.Filesystem.OpenAt(ctx, rp, opts)
}

// StatAt implements vfs.FilesystemImpl.StatAt.
func (fs *filesystem) StatAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.StatOptions) (linux.Statx, error) {
	if err := checkCaller(ctx); err != nil {
		return linux.Statx{}, err
	}
	return fs.Filesystem.StatAt(ctx, rp, opts)
}

// MkdirAt implements vfs.FilesystemImpl.MkdirAt.
func (fs *filesystem) MkdirAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.MkdirOptions) error {
	if err := checkCaller(ctx); err != nil {
		return err
	}
	return fs.Filesystem.MkdirAt(ctx, rp, opts)
}
