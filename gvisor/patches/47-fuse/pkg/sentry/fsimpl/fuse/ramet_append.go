package fuse

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/usermem"
)

// A save releases inode.attrMu in the middle of an append, so the file's size may change before the call's next part.
// That part must come to the same request all the same, or the data would be appended twice. And other appends must
// go behind that request, or they would write over its data. "Locked" here means inode.attrMu.

// keptAppend returns the range of the write that an earlier part of an append has sent. It is empty if there is none.
func (fd *regularFileFD) keptAppend(ctx context.Context) (start, end int64) {
	if fd.statusFlags()&linux.O_APPEND == 0 {
		return 0, 0
	}
	i := fd.inode()
	for k := keptBy(blockingTask(ctx)); k != nil; k = k.next {
		if k.conn != i.fs.conn || k.request.hdr.Opcode != linux.FUSE_WRITE || k.request.hdr.NodeID != i.nodeID {
			continue
		}
		var in linux.FUSEWriteIn
		in.UnmarshalBytes(k.request.payload())
		return int64(in.Offset), int64(in.Offset) + int64(in.Size)
	}
	return 0, 0
}

// restOfAppendLocked returns where this part of an append begins, and the data that is left for it.
func (fd *regularFileFD) restOfAppendLocked(ctx context.Context, src usermem.IOSequence) (int64, usermem.IOSequence) {
	// A write has left out what is done already, but a pwrite has not.
	if t := blockingTask(ctx); t != nil && t.RequestsOfCall() != nil {
		src = src.DropFirst64(t.CountAlreadyDone())
	}
	if start, end := fd.keptAppend(ctx); start < end {
		return start, src
	}
	return int64(fd.inode().size.Load()), src
}

// reserveKeptAppendLocked makes the file as long as it will be once the daemon has answered.
func (fd *regularFileFD) reserveKeptAppendLocked(ctx context.Context) {
	i := fd.inode()
	if _, end := fd.keptAppend(ctx); end > i.knownSize() {
		i.size.Store(uint64(end))
		i.fs.conn.attributeVersion.Add(1)
		i.expireAttributesLocked()
	}
}

// writeLocked is filesystem.Write, except that what follows a kept append goes to the file's present end.
func (fd *regularFileFD) writeLocked(ctx context.Context, offset int64, src usermem.IOSequence) (int64, int64, error) {
	i := fd.inode()
	start, end := fd.keptAppend(ctx)
	if start == end {
		return i.fs.Write(ctx, fd, offset, src)
	}
	written, reached, err := i.fs.Write(ctx, fd, start, src.TakeFirst64(end-start))
	if reached < end && err != linuxerr.ERESTARTSYS {
		i.size.CompareAndSwap(uint64(end), uint64(reached)) // The daemon has not used all that was reserved.
	}
	if reached < end || written == src.NumBytes() {
		return written, reached, err
	}
	more, reached, err := i.fs.Write(ctx, fd, max(end, i.knownSize()), src.DropFirst64(written))
	return written + more, reached, err
}
