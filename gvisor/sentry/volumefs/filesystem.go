package volumefs

import (
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/backend/protocol"
	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

// kind is not registered, so a guest can mount no volume by itself.
type kind struct{}

func (*kind) Name() string            { return "rametfs" }
func (*kind) Release(context.Context) {}

func (*kind) GetFilesystem(context.Context, *vfs.VirtualFilesystem, *auth.Credentials, string, vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	return nil, nil, linuxerr.ENODEV
}

// filesystem is one mount of a volume.
type filesystem struct {
	kernfs.Filesystem
	key, path string
	device    uint32
	// hasLostLease spares most sandboxes the work of checkWriter.
	hasLostLease atomicbitops.Bool
	findCache    sync.Once
	cache        *cache.Mount
	watches      watchSet
	// isDetached is set once the sandbox has lost the mount. An open file or a bind mount may still hold it. Only Arrange uses it.
	isDetached bool

	mu sync.Mutex
	// leases are those that the server has granted.
	leases []*lease
	// leaves are the dentries of all but directories, which kernfs would keep for ever.
	leaves []*kernfs.Dentry
	// busy is how many of them the last trim has left.
	busy int
}

func newFilesystem(ctx context.Context, files *vfs.VirtualFilesystem, m protocol.Mount) (*filesystem, *kernfs.Dentry, error) {
	device, err := files.GetAnonBlockDevMinor()
	if err != nil {
		return nil, nil, err
	}
	fs := &filesystem{key: m.Key, path: m.Path, device: device}
	fs.LookupBeforeCreate = true
	fs.VFSFilesystem().Init(files, new(kind), fs)
	root := &node{fs: fs}
	root.attributes.Mode = linux.S_IFDIR | 0o755
	// A volume that is gone is mounted too, so that writes to it fail. This leaves the cache alone, which takes memory.
	_, _ = root.do(ctx, calls.Arguments{Op: calls.Stat}, nil, nil)
	top := new(kernfs.Dentry)
	top.InitRoot(&fs.Filesystem, root)
	return fs, top, nil
}

// cached returns the mount's part of the Cache, which a restored file system must find anew.
func (fs *filesystem) cached() *cache.Mount {
	fs.findCache.Do(func() { fs.cache = Cache.Mount(fs.key) })
	return fs.cache
}

func (fs *filesystem) MountOptions() string { return "" }

func (fs *filesystem) Release(ctx context.Context) {
	fs.VFSFilesystem().VirtualFilesystem().PutAnonBlockDevMinor(fs.device)
	fs.Filesystem.Release(ctx)
}

const spareLeaves = 1024

func (fs *filesystem) OpenAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	defer fs.trim(ctx, spareLeaves)
	if opts.Flags&(linux.O_CREAT|linux.O_TRUNC) != 0 {
		if err := fs.checkWriter(ctx); err != nil {
			return nil, err
		}
	}
	return fs.Filesystem.OpenAt(ctx, rp, opts)
}

func (fs *filesystem) StatAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.StatOptions) (linux.Statx, error) {
	defer fs.trim(ctx, spareLeaves)
	return fs.Filesystem.StatAt(ctx, rp, opts)
}

func (fs *filesystem) UnlinkAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	defer fs.trim(ctx, spareLeaves)
	if err := fs.checkWriter(ctx); err != nil {
		return err
	}
	return fs.Filesystem.UnlinkAt(ctx, rp)
}

func (fs *filesystem) SetStatAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.SetStatOptions) error {
	if err := fs.checkWriter(ctx); err != nil {
		return err
	}
	return fs.Filesystem.SetStatAt(ctx, rp, opts)
}

// trim forgets the files that nobody uses, once there are more than some. No lock may be held.
func (fs *filesystem) trim(ctx context.Context, spare int) {
	fs.mu.Lock()
	leaves := fs.leaves
	if spare > 0 && len(leaves) <= fs.busy+spare {
		fs.mu.Unlock()
		return
	}
	fs.leaves = nil
	fs.mu.Unlock()
	leaves = slices.DeleteFunc(leaves, func(d *kernfs.Dentry) bool {
		n := d.Inode().(*node)
		return n.boundEndpoint() == nil && !n.HasLandlockRule() && d.InvalidateIfUnused(ctx)
	})
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.leaves, fs.busy = append(fs.leaves, leaves...), len(leaves)
}

func (fs *filesystem) PrepareSave(ctx context.Context, _ vfs.PrepareSaveOptions) error {
	fs.trim(ctx, 0)
	return nil
}

func (*filesystem) BeforeResume(context.Context) {}

func (*filesystem) CompleteRestore(context.Context, vfs.CompleteRestoreOptions) error { return nil }
