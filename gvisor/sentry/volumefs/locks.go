package volumefs

import (
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/kernel"

	"ramet/internal/storage/volume/calls"
)

var everyByte = lock.LockRange{End: lock.LockEOF}

// lockRequest is one program's wish for a lock in one of a lease's two tables.
type lockRequest struct {
	table *lock.Locks
	owner lock.UniqueID
	pid   int32
	kind  lock.LockType
	bytes lock.LockRange
}

func modeFor(kind lock.LockType) calls.LockMode {
	if kind == lock.WriteLock {
		return calls.Exclusive
	}
	return calls.Shared
}

func (*file) SupportsLocks() bool { return true }

func (f *file) LockBSD(ctx context.Context, owner lock.UniqueID, pid int32, kind lock.LockType, block bool) error {
	request := lockRequest{table: &f.lease.flocks, owner: owner, pid: pid, kind: kind, bytes: everyByte}
	_, err := f.lease.tryLock(ctx, request)
	if !block || err != linuxerr.ErrWouldBlock {
		return err
	}
	// As on Linux, a shared lock goes before the wait. Otherwise two that wait to make theirs exclusive would wait for ever.
	f.lease.unlock(ctx, request.table, owner, everyByte)
	return f.lease.awaitLock(ctx, request)
}

func (f *file) UnlockBSD(ctx context.Context, owner lock.UniqueID) error {
	f.lease.unlock(ctx, &f.lease.flocks, owner, everyByte)
	return nil
}

func (f *file) LockPOSIX(ctx context.Context, owner lock.UniqueID, pid int32, kind lock.LockType, bytes lock.LockRange, block bool) error {
	request := lockRequest{table: &f.lease.ranges, owner: owner, pid: pid, kind: kind, bytes: bytes}
	if block {
		return f.lease.awaitLock(ctx, request)
	}
	_, err := f.lease.tryLock(ctx, request)
	return err
}

// UnlockPOSIX must not fail: each close calls it, and gVisor panics at an error.
func (f *file) UnlockPOSIX(ctx context.Context, owner lock.UniqueID, bytes lock.LockRange) error {
	f.lease.unlock(ctx, &f.lease.ranges, owner, bytes)
	return nil
}

// TestPOSIX describes another sandbox's lease as a lock on the whole file, of no process.
func (f *file) TestPOSIX(ctx context.Context, owner lock.UniqueID, kind lock.LockType, bytes lock.LockRange) (linux.Flock, error) {
	l := f.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost.Load() {
		return linux.Flock{}, linuxerr.ESTALE
	}
	found := l.ranges.Conflict(owner, kind, bytes)
	if found.Type != linux.F_UNLCK || l.mode >= modeFor(kind) {
		return found, nil
	}
	reply, err := f.node.do(ctx, calls.Arguments{Op: calls.TestLock, Mode: uint32(modeFor(kind)), Offset: l.holder}, nil, nil)
	switch calls.LockMode(reply.Offset) {
	case calls.Shared:
		found.Type = linux.F_RDLCK
	case calls.Exclusive:
		found.Type = linux.F_WRLCK
	}
	return found, err
}

// tryLock returns with ErrWouldBlock a channel that the next unlock in this sandbox closes.
func (l *lease) tryLock(ctx context.Context, request lockRequest) (unlocked chan struct{}, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.tryLockLocked(ctx, request)
	if !linuxerr.Equals(linuxerr.EAGAIN, err) && err != linuxerr.ErrWouldBlock {
		return nil, err
	}
	if l.unlocked == nil {
		l.unlocked = make(chan struct{})
	}
	return l.unlocked, linuxerr.ErrWouldBlock
}

func (l *lease) tryLockLocked(ctx context.Context, request lockRequest) error {
	if l.lost.Load() {
		return linuxerr.ESTALE
	}
	if request.table.TestRegion(ctx, request.owner, request.kind, request.bytes).Type != linux.F_UNLCK {
		return linuxerr.ErrWouldBlock
	}
	if err := l.raiseLocked(ctx, modeFor(request.kind)); err != nil {
		return err
	}
	l.wakeLocked() // A lock that has become shared lets readers in.
	return request.table.LockRegion(ctx, request.owner, request.pid, request.kind, request.bytes, false /* block */)
}

// awaitLock asks again and again, since the server answers each call at once and makes none of its own.
func (l *lease) awaitLock(ctx context.Context, request lockRequest) error {
	for delay := time.Millisecond; ; delay = min(2*delay, calls.LockRetry) {
		unlocked, err := l.tryLock(ctx, request)
		if err != linuxerr.ErrWouldBlock {
			return err
		}
		// A wait for a process of this sandbox goes through the table, which finds deadlocks.
		if err := request.table.AwaitFree(ctx, request.owner, request.kind, request.bytes); err != nil {
			return linuxerr.ConvertIntr(err, linuxerr.ERESTARTSYS)
		}
		_, err = kernel.TaskFromContext(ctx).BlockWithTimeout(unlocked, true /* haveTimeout */, delay)
		if err == linuxerr.ErrInterrupted {
			return linuxerr.ERESTARTSYS
		}
	}
}

func (l *lease) unlock(ctx context.Context, table *lock.Locks, owner lock.UniqueID, bytes lock.LockRange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	table.UnlockRegion(owner, bytes)
	l.releaseIfUnusedLocked(ctx)
	l.wakeLocked()
}

func (l *lease) wakeLocked() {
	if l.unlocked != nil {
		close(l.unlocked)
		l.unlocked = nil
	}
}
