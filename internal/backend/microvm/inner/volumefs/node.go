package volumefs

import (
	"context"
	"path"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// node is a file, a directory or a link.
type node struct {
	fs.Inode
	*volume
	// id is zero for a directory, which is whichever has its path.
	id    calls.FileID
	lease lease

	mu    sync.Mutex
	opens int
}

var _ interface {
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeStatfser
	fs.NodeReadlinker
	fs.NodeLookuper
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeMknoder
	fs.NodeSymlinker
	fs.NodeLinker
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
	fs.NodeReaddirer
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
	fs.NodeAllocater
	fs.NodeFsyncer
	fs.NodeReleaser
	fs.NodeGetlker
	fs.NodeSetlker
	fs.NodeSetlkwer
} = (*node)(nil)

// path of a file that has been removed is of no file. The server finds it by its id.
func (n *node) path(child string) string { return path.Join(n.Path(n.Root()), child) }

func (n *node) do(arguments calls.Arguments, data, into []byte) (calls.Reply, syscall.Errno) {
	if n.lease.lost.Load() && arguments.Op != calls.Close {
		return calls.Reply{}, unix.ESTALE
	}
	arguments.File = n.id
	return n.client.call(&calls.Request{Arguments: arguments, Mount: n.key, Path: n.path(""), Data: data}, into)
}

func (n *node) onChild(name string, arguments calls.Arguments, data string) (calls.Reply, syscall.Errno) {
	return n.client.call(&calls.Request{Arguments: arguments, Mount: n.key, Path: n.path(name), Data: []byte(data)}, nil)
}

func describe(a calls.Attributes, out *fuse.Attr) {
	*out = fuse.Attr{
		Ino:     a.Inode,
		Size:    uint64(a.Size),
		Blocks:  uint64(a.Blocks),
		Mode:    a.Mode,
		Nlink:   a.Links,
		Owner:   fuse.Owner{Uid: a.UID, Gid: a.GID},
		Blksize: calls.MaxData / 2,
	}
	out.SetTimes(new(time.Unix(0, a.Accessed)), new(time.Unix(0, a.Modified)), new(time.Unix(0, a.Changed)))
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	reply, errno := n.do(calls.Arguments{Op: calls.Stat}, nil, nil)
	if errno == 0 && reply.Mode&unix.S_IFMT != n.Mode() {
		return unix.ESTALE
	}
	describe(reply.Attributes, &out.Attr)
	return errno
}

var changesByFlag = map[uint32]uint32{
	fuse.FATTR_MODE:  calls.SetMode,
	fuse.FATTR_UID:   calls.SetUID,
	fuse.FATTR_GID:   calls.SetGID,
	fuse.FATTR_SIZE:  calls.SetLength,
	fuse.FATTR_ATIME: calls.SetAccessed,
	fuse.FATTR_MTIME: calls.SetModified,
}

func (n *node) Setattr(ctx context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if errno := n.checkWriter(ctx); errno != 0 {
		return errno
	}
	accessed, _ := in.GetATime()
	modified, _ := in.GetMTime()
	arguments := calls.Arguments{
		Op:       calls.Change,
		Mode:     in.Mode & 0o7777,
		UID:      in.Uid,
		GID:      in.Gid,
		Length:   int64(in.Size),
		Accessed: accessed.UnixNano(),
		Modified: modified.UnixNano(),
	}
	for flag, change := range changesByFlag {
		if in.Valid&flag != 0 {
			arguments.Changes |= change
		}
	}
	reply, errno := n.do(arguments, nil, nil)
	describe(reply.Attributes, &out.Attr)
	return errno
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	const block = 4096
	reply, errno := n.client.call(&calls.Request{Arguments: calls.Arguments{Op: calls.Space}, Mount: n.key}, nil)
	all := uint64(reply.Size / block)
	free := uint64(reply.Offset / block)
	*out = fuse.StatfsOut{Bsize: block, Frsize: block, NameLen: unix.NAME_MAX, Blocks: all, Bfree: free, Bavail: free, Files: all, Ffree: free}
	return errno
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	reply, errno := n.do(calls.Arguments{Op: calls.ReadLink}, nil, make([]byte, unix.PathMax))
	return reply.Data, errno
}
