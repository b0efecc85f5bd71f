package fuse

import (
	"io"
	"math"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

// mappingState says how an open file has been mapped. It is written under inode.attrMu.
type mappingState struct {
	usesCopy, writesBack bool
}

func (conn *connection) maxReadBytes() int64 {
	return min(int64(conn.maxRead), int64(conn.maxPages)<<hostarch.PageShift)
}

func (conn *connection) maxWriteBytes() int {
	if !conn.bigWrites {
		return fuseMinMaxWrite
	}
	return min(int(conn.maxWrite), int(conn.maxPages)<<hostarch.PageShift)
}

// readOnce sends one request.
func (fd *regularFileFD) readOnce(ctx context.Context, offset, length int64) ([]byte, error) {
	in := linux.FUSEReadIn{Fh: fd.Fh, Offset: uint64(offset), Size: uint32(length), Flags: fd.statusFlags()}
	response, err := fd.inode().callRaw(ctx, linux.FUSE_READ, &in)
	if err != nil {
		return nil, err
	}
	if err := response.Error(); err != nil {
		return nil, err
	}
	data := response.data[fuseHeaderOutSize:]
	if int64(len(data)) > length {
		return nil, linuxerr.EIO
	}
	return data, nil
}

// read is PRead. It holds no lock while it waits for data, and only one reply at a time.
func (fd *regularFileFD) read(ctx context.Context, dst usermem.IOSequence, offset int64) (int64, error) {
	i := fd.inode()
	wanted, err := fd.lengthToRead(ctx, offset, dst.NumBytes())
	if err != nil {
		return 0, err
	}
	done := int64(0)
	for done < wanted {
		length := min(wanted-done, i.fs.conn.maxReadBytes())
		data, err := fd.readOnce(ctx, offset+done, length)
		if err == linuxerr.ERESTARTSYS && !fd.Nonseekable && !isPipe(dst) {
			return 0, err // The call's next part reads it all again, so that its count is not short.
		}
		if err != nil {
			return done, err
		}
		i.local.overlay(data, offset+done)
		copied, err := dst.DropFirst64(done).CopyOut(ctx, data)
		done += int64(copied)
		if err != nil {
			return done, err
		}
		if int64(copied) < length {
			break
		}
	}
	if done == 0 {
		return 0, io.EOF
	}
	return done, nil
}

// isPipe reports whether a buffer is the pipe of a splice. What has gone into that cannot be written over.
func isPipe(buffer usermem.IOSequence) bool {
	_, ok := buffer.IO.(*pipe.VFSPipeFD)
	return ok
}

// lengthToRead ends a read at the file's size, unless the daemon has asked to get each read as it is.
func (fd *regularFileFD) lengthToRead(ctx context.Context, offset, length int64) (int64, error) {
	i := fd.inode()
	length = min(length, math.MaxInt64-offset)
	if fd.DirectIO || offset+length <= i.knownSize() {
		return length, nil
	}
	i.attrMu.Lock()
	defer i.attrMu.Unlock()
	if err := fd.refreshAttributesLocked(ctx); err != nil {
		return 0, err
	}
	return min(length, i.knownSize()-offset), nil
}

func (i *inode) knownSize() int64 { return int64(min(i.size.Load(), math.MaxInt64)) }

func (fd *regularFileFD) refreshAttributesLocked(ctx context.Context) error {
	i := fd.inode()
	if i.attrTime.After(i.fs.clock.Now()) {
		return nil
	}
	return i.reviseAttr(ctx, linux.FUSE_GETATTR_FH, fd.Fh)
}

// wholeOrNothing has the next part of a pwrite that a save has cut write it all again, so that its count is not short.
func (fd *regularFileFD) wholeOrNothing(written int64, err error) (int64, error) {
	if err == linuxerr.ERESTARTSYS && fd.statusFlags()&linux.O_APPEND == 0 {
		return 0, err
	}
	return written, err
}

// configureMMap maps the file's local copy.
func (fd *regularFileFD) configureMMap(ctx context.Context, opts *memmap.MMapOpts) error {
	if fd.DirectIO && !opts.Private {
		return linuxerr.ENODEV
	}
	i := fd.inode()
	i.attrMu.Lock() // It keeps writes and truncations out.
	defer i.attrMu.Unlock()
	if err := fd.loadCopyLocked(ctx); err != nil {
		return err
	}
	if !opts.Private && opts.MaxPerms.Write && !fd.mapping.writesBack {
		if err := i.local.addWriter(); err != nil {
			return err
		}
		fd.mapping.writesBack = true
	}
	var ofCopy memmap.MMapOpts
	if err := i.local.data.ConfigureMMap(ctx, &ofCopy); err != nil {
		return err
	}
	ofCopy.MappingIdentity.DecRef(ctx)
	opts.SentryOwnedContent = true
	return vfs.GenericConfigureMMap(&fd.vfsfd, ofCopy.Mappable, opts)
}

// loadCopyLocked goes on where an earlier part of the call has ended.
func (fd *regularFileFD) loadCopyLocked(ctx context.Context) error {
	i := fd.inode()
	if err := fd.refreshAttributesLocked(ctx); err != nil {
		return err
	}
	if !fd.mapping.usesCopy {
		if err := i.local.addUser(); err != nil {
			return err
		}
		fd.mapping.usesCopy = true
	}
	offset, end, err := i.local.beginLoading(i.knownSize(), i.mtime.Load())
	if err != nil {
		return err
	}
	for offset < end {
		data, err := fd.readOnce(ctx, offset, min(end-offset, i.fs.conn.maxReadBytes()))
		if err != nil {
			return err
		}
		if len(data) == 0 {
			return i.local.truncate(offset)
		}
		if err := i.local.load(data, offset); err != nil {
			return err
		}
		offset += int64(len(data))
	}
	return nil
}

// sync is Sync, and so also msync. It waits for the daemon, and reports its error.
func (fd *fileDescription) sync(ctx context.Context, opts vfs.SyncOptions) error {
	i := fd.inode()
	in := linux.FUSEFsyncIn{Fh: fd.Fh}
	if opts.DataOnly {
		in.FsyncFlags = linux.FUSE_FSYNC_FDATASYNC
	}
	if i.filemode().IsDir() {
		return i.callNoReply(ctx, linux.FUSE_FSYNCDIR, &in)
	}
	if err := fd.writeBack(ctx); err != nil {
		return err
	}
	return i.callNoReply(ctx, linux.FUSE_FSYNC, &in)
}

// writeBack sends what programs have written to the file's mappings, if the daemon can write that with this handle.
func (fd *fileDescription) writeBack(ctx context.Context) error {
	i := fd.inode()
	i.attrMu.Lock()
	defer i.attrMu.Unlock()
	writesInPlace := fd.vfsfd.IsWritable() && fd.statusFlags()&linux.O_APPEND == 0
	if !writesInPlace && !fd.mapping.writesBack {
		return nil
	}
	for from := int64(0); ; {
		data, offset := i.local.nextChanged(from, i.fs.conn.maxWriteBytes())
		if len(data) == 0 {
			return nil
		}
		response, err := i.callRaw(ctx, linux.FUSE_WRITE, writeBackOf(fd.Fh, data, offset))
		if err != nil {
			return err
		}
		written, err := i.local.finishWriteBack(response, data, offset)
		if err != nil {
			return err
		}
		i.expireAttributesLocked()
		from = offset + int64(written)
	}
}
