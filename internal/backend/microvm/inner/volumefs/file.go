package volumefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// file is an open one.
type file struct{ appends, isWriter bool }

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if _, errno := n.do(calls.Arguments{Op: calls.Open}, nil, nil); errno != 0 {
		return nil, 0, errno
	}
	opened, caching := n.opened(flags)
	return opened, caching, 0
}

// opened keeps an append out of the page cache, since only the server knows where the file ends.
func (n *node) opened(flags uint32) (_ *file, caching uint32) {
	n.count(1)
	isWriter := flags&unix.O_ACCMODE != unix.O_RDONLY
	if flags&unix.O_APPEND != 0 {
		return &file{appends: true, isWriter: isWriter}, fuse.FOPEN_DIRECT_IO
	}
	return &file{isWriter: isWriter}, 0
}

func (n *node) count(more int) (opens int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opens += more
	return n.opens
}

func (n *node) Release(_ context.Context, handle fs.FileHandle) syscall.Errno {
	opened, _ := handle.(*file)
	n.unlockHandle(opened)
	var flags uint32
	if opened != nil && opened.isWriter {
		flags = calls.ClosesWriter
	}
	if n.count(-1) > 0 {
		flags |= calls.StaysOpen
	}
	if flags != calls.StaysOpen {
		_, _ = n.do(calls.Arguments{Op: calls.Close, Mode: flags}, nil, nil) // The connection's end closes it too.
	}
	return 0
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	reply, errno := n.do(calls.Arguments{Op: calls.Read, Offset: offset, Length: int64(len(into))}, nil, into)
	return fuse.ReadResultData(reply.Data), errno
}

func (n *node) Write(ctx context.Context, handle fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if errno := n.checkWriter(ctx); errno != 0 {
		return 0, errno
	}
	op := calls.Write
	if opened, _ := handle.(*file); opened != nil && opened.appends {
		op = calls.Append
	}
	_, errno := n.do(calls.Arguments{Op: op, Offset: offset}, data, nil)
	return uint32(len(data)), errno
}

func (n *node) Allocate(_ context.Context, _ fs.FileHandle, offset, length uint64, mode uint32) syscall.Errno {
	if mode != 0 {
		return unix.EOPNOTSUPP
	}
	_, errno := n.do(calls.Arguments{Op: calls.Grow, Length: int64(offset + length)}, nil, nil)
	return errno
}

func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	_, errno := n.do(calls.Arguments{Op: calls.Sync}, nil, nil)
	return errno
}
