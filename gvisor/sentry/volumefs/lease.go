package volumefs

import (
	"math/rand/v2"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/lock"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/calls"
)

// lease has the programs' locks on one node, and the server's lease that keeps other sandboxes out while there are any.
type lease struct {
	node *node
	// lost is set for good once the server has refused to give the lease back, as it does to a fork.
	lost atomicbitops.Bool

	mu     sync.Mutex
	flocks lock.Locks
	ranges lock.Locks
	mode   calls.LockMode
	// holder names the lease to the server, and stamp is the server's last answer.
	holder int64
	stamp  int64
	// unlocked is closed by the next unlock. It is nil while nobody waits.
	unlocked chan struct{}
}

// leaseForOpen returns the lease that a new descriptor of the node belongs to.
func (n *node) leaseForOpen() *lease {
	n.mu.Lock()
	defer n.mu.Unlock()
	// A directory keeps its node after a loss, since that may be the mount's root.
	isDir := n.attributes.Mode&linux.S_IFMT == linux.S_IFDIR
	if n.lease == nil || (isDir && n.lease.lost.Load()) {
		n.lease = &lease{node: n, holder: rand.Int64()}
	}
	return n.lease
}

// isLost reports whether the node is a file that has lost its lease. It is then stale, and the next lookup makes a new one.
func (n *node) isLost() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attributes.Mode&linux.S_IFMT == linux.S_IFREG && n.lease != nil && n.lease.lost.Load()
}

// raiseLocked makes the lease at least as strong as wanted.
func (l *lease) raiseLocked(ctx context.Context, wanted calls.LockMode) error {
	if l.mode >= wanted {
		return nil
	}
	if l.mode != calls.Unlocked {
		return l.askLocked(ctx, calls.Relock, wanted)
	}
	if err := l.askLocked(ctx, calls.Lock, wanted); err != nil {
		return err
	}
	l.node.fs.addLease(l)
	l.node.syncPages(ctx) // The last holder may have changed what is mapped here.
	return nil
}

func (l *lease) askLocked(ctx context.Context, op calls.Op, wanted calls.LockMode) error {
	arguments := calls.Arguments{Op: op, Mode: uint32(wanted), Offset: l.holder, Length: l.stamp, Modified: l.node.known().Modified}
	reply, err := l.node.do(ctx, arguments, nil, nil)
	if err != nil {
		return err
	}
	l.mode = wanted
	l.stamp = reply.Offset
	return nil
}

// releaseIfUnusedLocked gives the lease up once no program has a lock.
func (l *lease) releaseIfUnusedLocked(ctx context.Context) {
	if l.mode == calls.Unlocked || hasAnyLock(ctx, &l.flocks) || hasAnyLock(ctx, &l.ranges) {
		return
	}
	l.node.syncPages(ctx) // The next holder must see what was written to a mapping.
	l.releaseLocked(ctx)
}

func hasAnyLock(ctx context.Context, locks *lock.Locks) bool {
	type nobody struct{}
	return locks.TestRegion(ctx, nobody{}, lock.WriteLock, everyByte).Type != linux.F_UNLCK
}

func (l *lease) releaseLocked(ctx context.Context) {
	request := &calls.Request{Arguments: calls.Arguments{Op: calls.Unlock, Offset: l.holder}}
	_, _ = call(ctx, request, nil) // It fails only for a machine that has no leases left.
	l.mode = calls.Unlocked
	l.node.fs.removeLease(l)
}

// reclaim makes sure that the server still grants the lease, as it must after a restore or a change of mounts.
func (l *lease) reclaim(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mode == calls.Unlocked {
		return
	}
	if err := l.askLocked(ctx, calls.Relock, l.mode); err == nil {
		return
	}
	l.lost.Store(true)
	l.node.fs.hasLostLease.Store(true)
	l.releaseLocked(ctx)
}

func (fs *filesystem) addLease(l *lease) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.leases = append(fs.leases, l)
}

func (fs *filesystem) removeLease(l *lease) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.leases = slices.DeleteFunc(fs.leases, func(each *lease) bool { return each == l })
}

func (fs *filesystem) reclaimLeases(ctx context.Context) {
	fs.mu.Lock()
	leases := slices.Clone(fs.leases)
	fs.mu.Unlock()
	for _, l := range leases {
		l.reclaim(ctx)
	}
}

// checkWriter refuses a process that has a descriptor whose lease is lost. A lock mostly guards other files too,
// such as a database's journal, and the process believes that it still has the lock.
//
// The caller holds none of kernfs's locks and none of a node's, since the check may release a descriptor.
func (fs *filesystem) checkWriter(ctx context.Context) (err error) {
	if !fs.hasLostLease.Load() {
		return nil
	}
	task := kernel.TaskFromContext(ctx)
	if task == nil {
		return nil
	}
	var table *kernel.FDTable
	task.WithMuLocked(func(task *kernel.Task) { table = task.FDTable() }) // Asynchronous I/O is not on the task's goroutine.
	if table == nil {
		return nil
	}
	table.ForEach(ctx, func(_ int32, open *vfs.FileDescription, _ kernel.FDFlags) bool {
		f, isOnVolume := open.Impl().(*file)
		if isOnVolume && f.node.fs == fs && f.lease.lost.Load() {
			err = linuxerr.ESTALE
		}
		return err == nil
	})
	return err
}
