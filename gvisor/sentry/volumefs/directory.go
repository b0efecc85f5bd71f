package volumefs

import (
	"bytes"
	"encoding/binary"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/calls"
)

func (n *node) onChild(ctx context.Context, name string, arguments calls.Arguments, data string) (calls.Reply, error) {
	return n.fs.call(ctx, &calls.Request{Arguments: arguments, Mount: n.fs.key, Path: n.pathOf(name), Data: []byte(data)}, nil)
}

func (n *node) child(name string, reply calls.Reply, err error) (kernfs.Inode, error) {
	if err != nil {
		return nil, err
	}
	return &node{fs: n.fs, parent: n, name: name, attributes: reply.Attributes}, nil
}

func (n *node) Lookup(ctx context.Context, name string) (kernfs.Inode, error) {
	reply, err := n.onChild(ctx, name, calls.Arguments{Op: calls.Stat}, "")
	return n.child(name, reply, err)
}

func (n *node) create(ctx context.Context, name string, mode linux.FileMode, target string) (kernfs.Inode, error) {
	creds := auth.CredentialsFromContext(ctx)
	arguments := calls.Arguments{Op: calls.Create, Mode: uint32(mode), UID: uint32(creds.EffectiveKUID), GID: uint32(creds.EffectiveKGID)}
	if n.Mode()&linux.S_ISGID != 0 {
		arguments.GID = uint32(n.GID())
	}
	reply, err := n.onChild(ctx, name, arguments, target)
	return n.child(name, reply, err)
}

func (n *node) NewFile(ctx context.Context, name string, opts vfs.OpenOptions) (kernfs.Inode, error) {
	made, err := n.create(ctx, name, linux.S_IFREG|opts.Mode&^linux.S_IFMT, "")
	if !linuxerr.Equals(linuxerr.EEXIST, err) || opts.Flags&linux.O_EXCL != 0 {
		return made, err
	}
	// Another sandbox has just made it.
	if made, err = n.Lookup(ctx, name); err != nil {
		return nil, err
	} else if made.Mode().FileType() != linux.S_IFREG {
		return nil, linuxerr.EEXIST
	}
	return made, made.CheckPermissions(ctx, auth.CredentialsFromContext(ctx), vfs.AccessTypesForOpenFlags(&opts))
}

func (n *node) NewDir(ctx context.Context, name string, opts vfs.MkdirOptions) (kernfs.Inode, error) {
	return n.create(ctx, name, linux.S_IFDIR|opts.Mode&^linux.S_IFMT, "")
}

func (n *node) NewSymlink(ctx context.Context, name, target string) (kernfs.Inode, error) {
	return n.create(ctx, name, linux.S_IFLNK, target)
}

func (n *node) NewNode(ctx context.Context, name string, opts vfs.MknodOptions) (kernfs.Inode, error) {
	if opts.Mode.FileType() != linux.S_IFREG {
		return nil, linuxerr.EPERM
	}
	return n.create(ctx, name, opts.Mode, "")
}

func (n *node) NewLink(ctx context.Context, name string, target kernfs.Inode) (kernfs.Inode, error) {
	reply, err := target.(*node).do(ctx, calls.Arguments{Op: calls.Link}, []byte(n.pathOf(name)), nil)
	return n.child(name, reply, err)
}

func (n *node) Unlink(ctx context.Context, name string, _ kernfs.Inode) error {
	_, err := n.onChild(ctx, name, calls.Arguments{Op: calls.Remove}, "")
	return err
}

func (n *node) RmDir(ctx context.Context, name string, _ kernfs.Inode) error {
	_, err := n.onChild(ctx, name, calls.Arguments{Op: calls.Remove, Mode: linux.S_IFDIR}, "")
	return err
}

type renameFlags struct{}

// RenameAt hands on the flags, which kernfs checks only against what this sandbox has seen.
func (fs *filesystem) RenameAt(ctx context.Context, rp *vfs.ResolvingPath, from vfs.VirtualDentry, name string, opts vfs.RenameOptions) error {
	if err := fs.checkWriter(ctx); err != nil {
		return err
	}
	return fs.Filesystem.RenameAt(context.WithValue(ctx, renameFlags{}, opts.Flags), rp, from, name, opts)
}

func (n *node) Rename(ctx context.Context, from, to string, child, toDir kernfs.Inode) error {
	moved, parent := child.(*node), toDir.(*node)
	flags, _ := ctx.Value(renameFlags{}).(uint32)
	if _, err := n.onChild(ctx, from, calls.Arguments{Op: calls.Rename, Mode: flags}, parent.pathOf(to)); err != nil {
		return err
	}
	moved.mu.Lock()
	defer moved.mu.Unlock()
	moved.parent, moved.name = parent, to
	return nil
}

// HasChildren leaves it to the server to refuse a removal.
func (*node) HasChildren() bool { return false }

// IterDirents is only for kernfs's own open directories.
func (*node) IterDirents(_ context.Context, _ *vfs.Mount, _ vfs.IterDirentsCallback, offset, _ int64) (int64, error) {
	return offset, nil
}

func (f *file) IterDirents(ctx context.Context, callback vfs.IterDirentsCallback) error {
	if !f.node.Mode().IsDir() {
		return linuxerr.ENOTDIR
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for buffer := make([]byte, 32<<10); ; {
		reply, err := f.node.do(ctx, calls.Arguments{Op: calls.List, Offset: f.offset, Length: int64(len(buffer))}, nil, buffer)
		if err != nil || len(reply.Data) == 0 {
			return err
		}
		for rest, order := reply.Data, binary.LittleEndian; len(rest) > 0; rest = rest[order.Uint16(rest[16:]):] {
			name, _, _ := bytes.Cut(rest[19:], []byte{0})
			entry := vfs.Dirent{Ino: order.Uint64(rest), NextOff: int64(order.Uint64(rest[8:])), Type: rest[18], Name: string(name)}
			if err := callback.Handle(entry); err != nil {
				return err
			}
			f.offset = entry.NextOff
		}
	}
}
