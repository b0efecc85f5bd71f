package volumefs

import (
	"cmp"
	"io"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"ramet/internal/storage/volume/calls"
)

// file is an open file or directory.
type file struct {
	vfsfd vfs.FileDescription
	vfs.FileDescriptionDefaultImpl
	node  *node
	lease *lease

	mu     sync.Mutex
	offset int64
}

func (n *node) Open(ctx context.Context, rp *vfs.ResolvingPath, d *kernfs.Dentry, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	kind := n.Mode().FileType()
	switch {
	case opts.Flags&linux.O_TMPFILE != 0:
		return nil, linuxerr.EOPNOTSUPP
	case kind == linux.S_IFLNK:
		return nil, linuxerr.ELOOP
	case kind == linux.S_IFIFO:
		return n.openPipe(ctx, rp, d, opts.Flags)
	case kind == linux.S_IFSOCK:
		return nil, linuxerr.ENXIO
	case kind != linux.S_IFREG && kind != linux.S_IFDIR:
		return nil, linuxerr.EPERM
	}
	f := &file{node: n, lease: n.leaseForOpen()}
	if err := f.vfsfd.Init(f, opts.Flags, rp.Credentials(), rp.Mount(), d.VFSDentry(), &vfs.FileDescriptionOptions{AllowDirectIO: true}); err != nil {
		return nil, err
	} else if kind == linux.S_IFDIR {
		return &f.vfsfd, nil
	}
	err := n.open(ctx)
	if linuxerr.Equals(linuxerr.ESTALE, err) && !n.foundStale.Swap(true) {
		err = linuxerr.ERESTARTNOINTR // Another sandbox has replaced it since the lookup.
	} else if err == nil && opts.Flags&linux.O_TRUNC != 0 {
		err = n.change(ctx, calls.Arguments{Changes: calls.SetLength})
	}
	if err != nil {
		f.vfsfd.DecRef(ctx)
		return nil, err
	}
	return &f.vfsfd, nil
}

func (f *file) Release(ctx context.Context) {
	if !f.node.Mode().IsDir() {
		f.node.close(ctx, f.vfsfd.IsWritable())
	}
}

func (f *file) Stat(ctx context.Context, _ vfs.StatOptions) (linux.Statx, error) {
	err := f.node.refresh(ctx)
	if f.node.Mode().IsDir() {
		err = nil // One that has been removed can still be described.
	}
	return f.node.statx(), err
}

func (f *file) SetStat(ctx context.Context, opts vfs.SetStatOptions) error {
	if err := f.node.fs.checkWriter(ctx); err != nil {
		return err
	}
	return f.node.SetStat(ctx, nil, auth.CredentialsFromContext(ctx), opts)
}

func (f *file) StatFS(ctx context.Context) (linux.Statfs, error) { return f.node.StatFS(ctx, nil) }

var buffers = sync.Pool{New: func() any { return new([calls.MaxData]byte) }}

func (f *file) PRead(ctx context.Context, to usermem.IOSequence, offset int64, _ vfs.ReadOptions) (int64, error) {
	if err := f.node.writeBack(ctx); err != nil {
		return 0, err
	}
	data, isKnown := f.node.readCached(ctx, offset)
	if !isKnown {
		return f.readFromServer(ctx, to, offset)
	}
	copied, err := to.CopyOut(ctx, data)
	if err == nil && int64(copied) < to.NumBytes() {
		err = io.EOF
	}
	return int64(copied), err
}

// readCached returns the file's data from an offset to its end, if the cache has it or can get it.
func (n *node) readCached(ctx context.Context, offset int64) (data []byte, isKnown bool) {
	if n.isLost() {
		return nil, false
	}
	file := n.file()
	return n.fs.cached().Read(ctx, &file, n.path, offset)
}

func (f *file) readFromServer(ctx context.Context, to usermem.IOSequence, offset int64) (done int64, _ error) {
	buffer := buffers.Get().(*[calls.MaxData]byte)
	defer buffers.Put(buffer)
	for done < to.NumBytes() {
		wanted := min(to.NumBytes()-done, calls.MaxData)
		reply, err := f.node.do(ctx, calls.Arguments{Op: calls.Read, Offset: offset + done, Length: wanted}, nil, buffer[:])
		if err != nil {
			return done, err
		}
		copied, err := to.DropFirst64(done).CopyOut(ctx, reply.Data)
		if done += int64(copied); int64(copied) < wanted {
			return done, cmp.Or(err, io.EOF)
		}
	}
	return done, nil
}

func (f *file) Read(ctx context.Context, to usermem.IOSequence, opts vfs.ReadOptions) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	done, err := f.PRead(ctx, to, f.offset, opts)
	f.offset += done
	return done, err
}

func (f *file) write(ctx context.Context, from usermem.IOSequence, offset int64) (done, end int64, _ error) {
	op := calls.Write
	if f.vfsfd.StatusFlags()&linux.O_APPEND != 0 {
		op = calls.Append
	}
	length, err := vfs.CheckLimit(ctx, offset, from.NumBytes())
	buffer := buffers.Get().(*[calls.MaxData]byte)
	defer buffers.Put(buffer)
	for done < length && err == nil {
		var copied int
		if copied, err = from.DropFirst64(done).CopyIn(ctx, buffer[:min(length-done, calls.MaxData)]); copied > 0 {
			at, err := f.node.writeThrough(ctx, op, offset, buffer[:copied])
			if err != nil {
				return done, offset, err
			}
			done, offset = done+int64(copied), at+int64(copied)
		}
	}
	if err == nil && f.vfsfd.StatusFlags()&(linux.O_DSYNC|linux.O_SYNC) != 0 {
		err = f.Sync(ctx, vfs.SyncOptions{})
	}
	return done, offset, err
}

func (f *file) PWrite(ctx context.Context, from usermem.IOSequence, offset int64, _ vfs.WriteOptions) (int64, error) {
	if err := f.node.fs.checkWriter(ctx); err != nil {
		return 0, err
	}
	done, _, err := f.write(ctx, from, offset)
	return done, err
}

func (f *file) Write(ctx context.Context, from usermem.IOSequence, _ vfs.WriteOptions) (done int64, err error) {
	if err := f.node.fs.checkWriter(ctx); err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	done, f.offset, err = f.write(ctx, from, f.offset)
	return done, err
}

func (f *file) Seek(ctx context.Context, offset int64, whence int32) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	offset, err := f.targetOfSeekLocked(ctx, offset, whence)
	if err != nil {
		return 0, err
	}
	if offset < 0 {
		return 0, linuxerr.EINVAL
	}
	f.offset = offset
	return offset, nil
}

func (f *file) targetOfSeekLocked(ctx context.Context, offset int64, whence int32) (int64, error) {
	switch whence {
	case linux.SEEK_SET:
		return offset, nil
	case linux.SEEK_CUR:
		return f.offset + offset, nil
	case linux.SEEK_END:
		err := f.node.refresh(ctx)
		return f.node.known().Size + offset, err
	case linux.SEEK_DATA, linux.SEEK_HOLE:
		return f.node.seekDataOrHole(ctx, offset, whence)
	}
	return 0, linuxerr.EINVAL
}

func (f *file) Sync(ctx context.Context, _ vfs.SyncOptions) error {
	err := f.node.writeBack(ctx)
	if err == nil {
		_, err = f.node.do(ctx, calls.Arguments{Op: calls.Sync}, nil, nil)
	}
	return err
}

func (f *file) ConfigureMMap(_ context.Context, opts *memmap.MMapOpts) error {
	if f.node.Mode().IsDir() {
		return linuxerr.ENODEV
	}
	f.node.dropClean(true)
	return vfs.GenericConfigureMMap(&f.vfsfd, f.node, opts)
}
