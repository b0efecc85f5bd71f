package volumefs

import (
	"bytes"
	"context"
	"encoding/binary"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// child is the same node for as long as it is the same file, and has lost no lease.
func (n *node) child(ctx context.Context, reply calls.Reply, errno syscall.Errno, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if errno != 0 {
		return nil, errno
	}
	describe(reply.Attributes, &out.Attr)
	child := &node{volume: n.volume}
	kind := reply.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR {
		child.id = reply.FileID
	}
	generation := uint64(reply.Born) + n.client.leases.lossesOf(reply.FileID)
	return n.NewInode(ctx, child, fs.StableAttr{Mode: kind, Ino: reply.Inode, Gen: generation}), 0
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	reply, errno := n.onChild(name, calls.Arguments{Op: calls.Stat}, "")
	return n.child(ctx, reply, errno, out)
}

func (n *node) make(ctx context.Context, name string, mode uint32, target string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if errno := n.checkWriter(ctx); errno != 0 {
		return nil, errno
	}
	caller, _ := fuse.FromContext(ctx)
	arguments := calls.Arguments{Op: calls.Create, Mode: mode, UID: caller.Uid, GID: caller.Gid}
	if dir, errno := n.do(calls.Arguments{Op: calls.Stat}, nil, nil); errno == 0 && dir.Mode&unix.S_ISGID != 0 {
		arguments.GID = dir.GID
	}
	reply, errno := n.onChild(name, arguments, target)
	return n.child(ctx, reply, errno, out)
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	made, errno := n.make(ctx, name, unix.S_IFREG|mode&^unix.S_IFMT, "", out)
	if errno == unix.EEXIST && flags&unix.O_EXCL == 0 {
		errno = unix.ESTALE // Another sandbox has just made it. The kernel then looks it up again.
	}
	if errno != 0 {
		return nil, nil, 0, errno
	}
	_, errno = n.client.call(&calls.Request{Arguments: calls.Arguments{Op: calls.Open, File: made.Operations().(*node).id}, Mount: n.key, Path: n.path(name)}, nil)
	file, caching := made.Operations().(*node).opened(flags)
	return made, file, caching, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, unix.S_IFDIR|mode&^unix.S_IFMT, "", out)
}

func (n *node) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, mode, "", out) // The server refuses a device.
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.make(ctx, name, unix.S_IFLNK, target, out)
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	reply, errno := target.(*node).do(calls.Arguments{Op: calls.Link}, []byte(n.path(name)), nil)
	return n.child(ctx, reply, errno, out)
}

func (n *node) Unlink(ctx context.Context, name string) syscall.Errno {
	if errno := n.checkWriter(ctx); errno != 0 {
		return errno
	}
	_, errno := n.onChild(name, calls.Arguments{Op: calls.Remove}, "")
	return errno
}

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	_, errno := n.onChild(name, calls.Arguments{Op: calls.Remove, Mode: unix.S_IFDIR}, "")
	return errno
}

func (n *node) Rename(ctx context.Context, name string, toDir fs.InodeEmbedder, to string, flags uint32) syscall.Errno {
	if errno := n.checkWriter(ctx); errno != 0 {
		return errno
	}
	_, errno := n.onChild(name, calls.Arguments{Op: calls.Rename, Mode: flags}, toDir.(*node).path(to))
	return errno
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	var entries []fuse.DirEntry
	var offset int64
	buffer := make([]byte, 32<<10)
	for {
		reply, errno := n.do(calls.Arguments{Op: calls.List, Offset: offset, Length: int64(len(buffer))}, nil, buffer)
		if errno != 0 || len(reply.Data) == 0 {
			return fs.NewListDirStream(entries), errno
		}
		entries, offset = appendEntries(entries, reply.Data)
	}
}

// appendEntries parses records as getdents64(2) writes them. It also returns the offset at which the listing goes on.
func appendEntries(entries []fuse.DirEntry, records []byte) (_ []fuse.DirEntry, next int64) {
	const (
		nextAt   = 8
		lengthAt = 16
		typeAt   = 18
		nameAt   = 19
	)
	for len(records) > 0 {
		name, _, _ := bytes.Cut(records[nameAt:], []byte{0})
		entries = append(entries, fuse.DirEntry{
			Ino:  binary.LittleEndian.Uint64(records),
			Mode: uint32(records[typeAt]) << 12,
			Name: string(name),
		})
		next = int64(binary.LittleEndian.Uint64(records[nextAt:]))
		records = records[binary.LittleEndian.Uint16(records[lengthAt:]):]
	}
	return entries, next
}
