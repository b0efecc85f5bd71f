package volumefs

import (
	"context"
	"math"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// maxFileLocks bounds the locks on one file.
const maxFileLocks = 4096

func newFileLock(handle fs.FileHandle, owner uint64, wanted *fuse.FileLock, flags uint32) fileLock {
	opened, _ := handle.(*file)
	return fileLock{FileLock: *wanted, owner: owner, isFlock: flags&fuse.FUSE_LK_FLOCK != 0, handle: opened}
}

func (l fileLock) mode() calls.LockMode {
	if l.Typ == unix.F_WRLCK {
		return calls.Exclusive
	}
	return calls.Shared
}

// Getlk describes another sandbox's lease as a lock on the whole file, of no process.
func (n *node) Getlk(_ context.Context, handle fs.FileHandle, owner uint64, lock *fuse.FileLock, flags uint32, out *fuse.FileLock) syscall.Errno {
	wanted := newFileLock(handle, owner, lock, flags)
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	if held, found := n.lease.table.conflict(wanted); found {
		*out = held.FileLock
		return 0
	}
	reply, errno := n.do(calls.Arguments{Op: calls.TestLock, Mode: uint32(wanted.mode()), Offset: n.lease.holder}, nil, nil)
	*out = fuse.FileLock{End: math.MaxInt64}
	switch calls.LockMode(reply.Offset) {
	case calls.Shared:
		out.Typ = unix.F_RDLCK
	case calls.Exclusive:
		out.Typ = unix.F_WRLCK
	default:
		out.Typ = unix.F_UNLCK
	}
	return errno
}

func (n *node) Setlk(_ context.Context, handle fs.FileHandle, owner uint64, lock *fuse.FileLock, flags uint32) syscall.Errno {
	return n.tryLock(newFileLock(handle, owner, lock, flags))
}

// Setlkw asks again and again, since the server answers each call at once and makes none of its own.
func (n *node) Setlkw(ctx context.Context, handle fs.FileHandle, owner uint64, lock *fuse.FileLock, flags uint32) syscall.Errno {
	wanted := newFileLock(handle, owner, lock, flags)
	for delay := time.Millisecond; ; delay = min(2*delay, calls.LockRetry) {
		if errno := n.tryLock(wanted); errno != unix.EAGAIN {
			return errno
		}
		if wanted.isFlock {
			// As in the kernel, a shared lock goes before the wait. Otherwise two that wait to make theirs exclusive would wait for ever.
			n.unlock(wanted)
		}
		select {
		case <-ctx.Done():
			return unix.EINTR
		case <-time.After(delay):
		}
	}
}

func (n *node) tryLock(wanted fileLock) syscall.Errno {
	if wanted.Typ == unix.F_UNLCK {
		n.unlock(wanted)
		return 0
	}
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	if n.lease.lost.Load() {
		return unix.ESTALE
	}
	if _, found := n.lease.table.conflict(wanted); found {
		return unix.EAGAIN
	}
	if len(n.lease.table) >= maxFileLocks {
		return unix.ENOLCK
	}
	if errno := n.raiseLeaseLocked(wanted.mode()); errno != 0 {
		return errno
	}
	n.lease.table = n.lease.table.with(wanted)
	return 0
}

func (n *node) unlock(part fileLock) {
	part.Typ = unix.F_UNLCK
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	n.lease.table = n.lease.table.with(part)
	n.releaseLeaseIfUnusedLocked()
}

// unlockHandle ends the locks that belong to an open file, which has been closed for the last time.
func (n *node) unlockHandle(handle *file) {
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	n.lease.table = n.lease.table.without(handle)
	n.releaseLeaseIfUnusedLocked()
}

// unlockOnClose ends a process's locks on a file when it closes any descriptor of the file.
// The kernel says so with a flush, whose owner go-fuse does not hand on to a node.
type unlockOnClose struct{ fuse.RawFileSystem }

func (u unlockOnClose) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	everything := fuse.FileLock{Typ: unix.F_UNLCK, End: math.MaxInt64}
	return u.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: everything})
}
