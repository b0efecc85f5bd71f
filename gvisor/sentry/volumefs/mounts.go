package volumefs

import (
	"errors"
	"fmt"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/backend/protocol"
)

// Arrange makes the wanted mounts the only ones.
func Arrange(ctx context.Context, files *vfs.VirtualFilesystem, wanted []protocol.Mount) (err error) {
	Link.Connect(-1, len(wanted) > 0)
	Cache.Revalidate()
	eachFilesystem(ctx, files, func(fs *filesystem) { fs.reclaimLeases(ctx) })
	wanted = slices.Clone(wanted)
	eachFilesystem(ctx, files, func(fs *filesystem) {
		i := slices.IndexFunc(wanted, func(m protocol.Mount) bool { return m.Key == fs.key && m.Path == fs.path })
		if i >= 0 && !fs.isDetached {
			wanted = slices.Delete(wanted, i, i+1)
		} else {
			fs.detach(ctx)
		}
		listener.renew(ctx, fs)
	})
	for _, n := range openFiles(ctx, files) {
		n.announce(ctx)
	}
	for _, m := range wanted {
		if failure := mount(ctx, files, m); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", m.Path, failure))
		}
	}
	return err
}

// detach unmounts a volume. Where the guest has bound, covered or pinned it, the server refuses it all the same.
func (fs *filesystem) detach(ctx context.Context) {
	fs.isDetached = true
	root := vfs.RootFromContext(ctx)
	defer root.DecRef(ctx)
	if fs.isMounted(ctx, root) {
		files := fs.VFSFilesystem().VirtualFilesystem()
		_ = files.UmountAt(ctx, auth.CredentialsFromContext(ctx), at(root, fs.path), &vfs.UmountOptions{Flags: linux.MNT_DETACH})
	}
}

func eachFilesystem(ctx context.Context, files *vfs.VirtualFilesystem, visit func(*filesystem)) {
	for _, each := range files.GetFilesystems() {
		if fs, ok := each.Impl().(*filesystem); ok {
			visit(fs)
		}
		each.DecRef(ctx)
	}
}

func at(root vfs.VirtualDentry, path string) *vfs.PathOperation {
	return &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(path), FollowFinalSymlink: true}
}

func (fs *filesystem) isMounted(ctx context.Context, root vfs.VirtualDentry) bool {
	found, err := fs.VFSFilesystem().VirtualFilesystem().GetDentryAt(ctx, auth.CredentialsFromContext(ctx), at(root, fs.path), &vfs.GetDentryOptions{})
	if err != nil {
		return false
	}
	defer found.DecRef(ctx)
	return found.Mount().Filesystem() == fs.VFSFilesystem()
}

func mount(ctx context.Context, files *vfs.VirtualFilesystem, m protocol.Mount) error {
	root, creds := vfs.RootFromContext(ctx), auth.CredentialsFromContext(ctx)
	defer root.DecRef(ctx)
	if err := files.MkdirAllAt(ctx, m.Path, root, creds, &vfs.MkdirOptions{Mode: 0o755}, true); err != nil {
		return err
	}
	fs, top, err := newFilesystem(ctx, files, m)
	if err != nil {
		return err
	}
	defer fs.VFSFilesystem().DecRef(ctx)
	defer top.DecRef(ctx)
	mounted := files.NewDisconnectedMount(fs.VFSFilesystem(), top.VFSDentry(), &vfs.MountOptions{ReadOnly: m.ReadOnly, Flags: vfs.MountFlags{NoSUID: true, NoDev: true}})
	defer mounted.DecRef(ctx)
	return files.ConnectMountAt(ctx, creds, mounted, at(root, m.Path))
}
