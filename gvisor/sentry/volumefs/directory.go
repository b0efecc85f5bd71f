package volumefs

import (
	"iter"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

func (n *node) onChild(ctx context.Context, name string, arguments calls.Arguments, data string) (calls.Reply, error) {
	return call(ctx, &calls.Request{Arguments: arguments, Mount: n.fs.key, Path: n.pathOf(name), Data: []byte(data)}, nil)
}

func (n *node) child(name string, file cache.File, err error) (kernfs.Inode, error) {
	if err != nil {
		return nil, err
	}
	return &node{fs: n.fs, parent: n, name: name, attributes: file.Attributes, stamp: file.Stamp}, nil
}

func (n *node) find(ctx context.Context, name string) (cache.File, error) {
	own := n.known()
	file, errno := n.fs.cached().Lookup(ctx, n.path(), &own, name)
	if errno != 0 {
		return file, linuxerr.ErrorFromUnix(errno)
	}
	return file, nil
}

func (n *node) Lookup(ctx context.Context, name string) (kernfs.Inode, error) {
	file, err := n.find(ctx, name)
	return n.child(name, file, err)
}

func (n *node) create(ctx context.Context, name string, mode linux.FileMode, target string) (kernfs.Inode, error) {
	creds := auth.CredentialsFromContext(ctx)
	arguments := calls.Arguments{Op: calls.Create, Mode: uint32(mode), UID: uint32(creds.EffectiveKUID), GID: uint32(creds.EffectiveKGID)}
	if n.Mode()&linux.S_ISGID != 0 {
		arguments.GID = uint32(n.GID())
	}
	edit := n.fs.cached().BeginEdit(ctx, n.path(), name)
	reply, err := n.onChild(ctx, name, arguments, target)
	if err != nil {
		return nil, err
	}
	return n.child(name, edit.Created(ctx, reply.Attributes), nil)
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

func (n *node) NewLink(ctx context.Context, name string, target kernfs.Inode) (kernfs.Inode, error) {
	reply, err := target.(*node).do(ctx, calls.Arguments{Op: calls.Link}, []byte(n.pathOf(name)), nil)
	return n.child(name, cache.File{Attributes: reply.Attributes}, err)
}

func (n *node) Unlink(ctx context.Context, name string, child kernfs.Inode) error {
	if err := n.remove(ctx, name, 0); err != nil {
		return err
	}
	child.(*node).afterUnlink(ctx)
	return nil
}

func (n *node) RmDir(ctx context.Context, name string, _ kernfs.Inode) error {
	return n.remove(ctx, name, linux.S_IFDIR)
}

func (n *node) remove(ctx context.Context, name string, kind uint32) error {
	edit := n.fs.cached().BeginEdit(ctx, n.path(), name)
	if _, err := n.onChild(ctx, name, calls.Arguments{Op: calls.Remove, Mode: kind}, ""); err != nil {
		return err
	}
	edit.Removed(ctx)
	return nil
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
	moved.parent, moved.name = parent, to
	moved.mu.Unlock()
	if moved.Mode().IsDir() {
		n.fs.cached().Forget() // Another task may have just asked about the old path, on behalf of the moved nodes.
	}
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
	own := f.node.known()
	if entries, isKnown := f.node.fs.cached().List(ctx, f.node.path(), &own, f.offset); isKnown {
		return f.emitLocked(slices.Values(entries), callback)
	}
	for buffer := make([]byte, 32<<10); ; {
		reply, err := f.node.do(ctx, calls.Arguments{Op: calls.List, Offset: f.offset, Length: int64(len(buffer))}, nil, buffer)
		if err != nil || len(reply.Data) == 0 {
			return err
		}
		if err := f.emitLocked(calls.Dirents(reply.Data), callback); err != nil {
			return err
		}
	}
}

func (f *file) emitLocked(entries iter.Seq[calls.Entry], callback vfs.IterDirentsCallback) error {
	for entry := range entries {
		dirent := vfs.Dirent{Name: entry.Name, Type: entry.Type, Ino: entry.Inode, NextOff: entry.Next}
		if err := callback.Handle(dirent); err != nil {
			return err
		}
		f.offset = entry.Next
	}
	return nil
}
