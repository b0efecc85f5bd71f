package fuse

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/usermem"
)

// takeReply checks a reply before gVisor's code sees it, and then goes on with the files that are being released.
func (conn *connection) takeReply(ctx context.Context, src usermem.IOSequence) (int64, error) {
	length := src.NumBytes()
	if length < fuseHeaderOutSize || length > fuseHeaderOutSize+int64(maxReplyData(linux.FUSE_READ)) {
		return 0, linuxerr.EINVAL
	}
	reply := make([]byte, length)
	if _, err := src.CopyIn(ctx, reply); err != nil {
		return 0, err
	}
	var header linux.FUSEHeaderOut
	header.UnmarshalBytes(reply)
	if header.Unique == 0 {
		return 0, linuxerr.ENOSYS // It is a notification.
	}
	const leastError = -511 // The kernel's own codes lie below.
	if header.Error > 0 || header.Error < leastError {
		return 0, linuxerr.EINVAL
	}
	opcode := conn.opcodeOf(header.Unique)
	if length-fuseHeaderOutSize > int64(maxReplyData(opcode)) {
		header.Error = -int32(unix.EIO)
		header.Len = fuseHeaderOutSize
		reply = reply[:fuseHeaderOutSize]
	}
	if header.Error == -int32(unix.ENOSYS) {
		header.Error = -int32(errnoOfMissing(opcode))
	}
	header.MarshalBytes(reply)
	if _, err := conn.write(ctx, usermem.BytesIOSequence(reply)); err != nil {
		return 0, err
	}
	conn.mu.Lock()
	delete(conn.ending.unattended, header.Unique)
	conn.mu.Unlock()
	conn.advanceReleases(ctx)
	return length, nil
}

// opcodeOf returns zero for a request that is not outstanding.
func (conn *connection) opcodeOf(unique linux.FUSEOpID) linux.FUSEOpcode {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if future := conn.completions[unique]; future != nil {
		return future.opcode
	}
	return 0
}

func maxReplyData(opcode linux.FUSEOpcode) int {
	switch opcode {
	case linux.FUSE_READ:
		return fuseMaxMaxPages << hostarch.PageShift
	case linux.FUSE_GETXATTR, linux.FUSE_LISTXATTR:
		return linux.XATTR_SIZE_MAX
	}
	return linux.FUSE_PAGE_SIZE
}

// errnoOfMissing returns what Linux gives a program when the daemon lacks an operation.
func errnoOfMissing(opcode linux.FUSEOpcode) unix.Errno {
	switch opcode {
	case linux.FUSE_GETXATTR, linux.FUSE_SETXATTR, linux.FUSE_LISTXATTR, linux.FUSE_REMOVEXATTR, linux.FUSE_FALLOCATE:
		return unix.EOPNOTSUPP
	case linux.FUSE_LINK:
		return unix.EPERM
	case linux.FUSE_FSYNC, linux.FUSE_FSYNCDIR:
		return 0
	}
	return unix.ENOSYS
}
