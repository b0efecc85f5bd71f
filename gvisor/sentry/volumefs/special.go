package volumefs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/calls"
)

// A volume has only the names of pipes and sockets. As on NFS, each sandbox has its own pipe or listener behind a name.

// namedPipe is this sandbox's pipe behind a name.
type namedPipe struct {
	pipe  *pipe.VFSPipe
	locks vfs.FileLocks
}

func (n *node) openPipe(ctx context.Context, rp *vfs.ResolvingPath, d *kernfs.Dentry, flags uint32) (*vfs.FileDescription, error) {
	reply, err := call(ctx, &calls.Request{Arguments: calls.Arguments{Op: calls.Space}, Mount: n.fs.key}, nil)
	if err != nil {
		return nil, err
	}
	// A program would wait for ever for the host's program at the other end.
	if isHostFolder := reply.Size == 0; isHostFolder {
		return nil, linuxerr.EPERM
	}
	n.mu.Lock()
	if n.fifo == nil {
		n.fifo = &namedPipe{pipe: pipe.NewVFSPipe(true /* isNamed */, pipe.DefaultPipeSize)}
	}
	fifo := n.fifo
	n.mu.Unlock()
	return fifo.pipe.Open(ctx, rp.Mount(), d.VFSDentry(), flags, &fifo.locks)
}

func (n *node) NewNode(ctx context.Context, name string, opts vfs.MknodOptions) (kernfs.Inode, error) {
	made, err := n.create(ctx, name, opts.Mode, "") // The server refuses a device.
	if err == nil && opts.Mode.FileType() == linux.S_IFSOCK {
		made.(*node).setEndpoint(opts.Endpoint)
	}
	return made, err
}

func (n *node) setEndpoint(endpoint transport.BoundEndpoint) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoint = endpoint
}

// boundEndpoint returns nil unless this sandbox has bound a socket to the name.
func (n *node) boundEndpoint() transport.BoundEndpoint {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.endpoint
}

func (fs *filesystem) BoundEndpointAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.BoundEndpointOptions) (transport.BoundEndpoint, error) {
	found, err := fs.GetDentryAt(ctx, rp, vfs.GetDentryOptions{})
	if err != nil {
		return nil, err
	}
	defer found.DecRef(ctx)
	n := found.Impl().(*kernfs.Dentry).Inode().(*node)
	if err := n.CheckPermissions(ctx, rp.Credentials(), vfs.MayWrite); err != nil {
		return nil, err
	}
	endpoint := n.boundEndpoint()
	if endpoint == nil {
		return nil, linuxerr.ECONNREFUSED
	}
	return endpoint, nil
}
