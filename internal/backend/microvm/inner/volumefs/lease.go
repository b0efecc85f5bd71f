package volumefs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// lease has the programs' locks on one file, and the server's lease that keeps other sandboxes out while there are any.
type lease struct {
	// lost is set for good once the server has refused to give the lease back, as it does to a fork. The node is then stale.
	lost atomic.Bool

	mu    sync.Mutex
	table lockTable
	mode  calls.LockMode
	// holder names the lease to the server, and stamp is the server's last answer.
	holder int64
	stamp  int64
	// modified is the file's time as of the last save.
	modified int64
}

// leases are those of all of a guest's volumes. Its lock comes after lease.mu.
type leases struct {
	lastHolder atomic.Int64

	mu   sync.Mutex
	held map[*node]bool
	// losers has the processes that had locks on a file when its lease was lost, until they have all let go.
	losers map[*node][]uint32
	// losses counts them by file, so that the next lookup can make a new node.
	losses map[calls.FileID]uint64
}

func newLeases() *leases {
	return &leases{held: make(map[*node]bool), losers: make(map[*node][]uint32), losses: make(map[calls.FileID]uint64)}
}

func (all *leases) add(n *node) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.held[n] = true
}

func (all *leases) remove(n *node) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.held, n)
	delete(all.losers, n)
}

func (all *leases) nodes() []*node {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Keys(all.held))
}

// markLost needs the node's lease.mu.
func (all *leases) markLost(n *node) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.held, n)
	all.losses[n.id]++
	for _, held := range n.lease.table {
		all.losers[n] = append(all.losers[n], held.Pid)
	}
}

func (all *leases) lossesOf(id calls.FileID) uint64 {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.losses[id]
}

// checkWriter refuses a process that has lost a lock on the volume. A lock mostly guards other files too,
// such as a database's journal, and the process believes that it still has the lock.
func (v *volume) checkWriter(ctx context.Context) syscall.Errno {
	caller, _ := fuse.FromContext(ctx)
	all := v.client.leases
	all.mu.Lock()
	defer all.mu.Unlock()
	for n, processes := range all.losers {
		hasCaller := func(process uint32) bool { return hasThread(process, caller.Pid) }
		if n.volume == v && slices.ContainsFunc(processes, hasCaller) {
			return unix.ESTALE
		}
	}
	return 0
}

func hasThread(process, thread uint32) bool {
	return unix.Access(fmt.Sprintf("/proc/%d/task/%d", process, thread), unix.F_OK) == nil
}

// PrepareSave notes the times of the files that have leases. The programs are frozen, and their pages written back.
func (c *Client) PrepareSave() {
	for _, n := range c.leases.nodes() {
		reply, _ := n.do(calls.Arguments{Op: calls.Stat}, nil, nil) // A file that is gone loses its lease at a restore.
		n.lease.mu.Lock()
		n.lease.modified = reply.Modified
		n.lease.mu.Unlock()
	}
}

// ReclaimLeases makes sure that the server still grants each lease, as it must after a restore or a change of mounts.
func (c *Client) ReclaimLeases() {
	for _, n := range c.leases.nodes() {
		n.reclaimLease()
	}
}

func (n *node) reclaimLease() {
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	if n.lease.mode == calls.Unlocked {
		return
	}
	if errno := n.askForLeaseLocked(calls.Relock, n.lease.mode); errno == 0 {
		return
	}
	n.lease.lost.Store(true)
	n.client.leases.markLost(n)
	n.syncPages()
	n.releaseLeaseLocked()
}

// raiseLeaseLocked makes the lease at least as strong as wanted.
func (n *node) raiseLeaseLocked(wanted calls.LockMode) syscall.Errno {
	if n.lease.mode >= wanted {
		return 0
	}
	if n.lease.mode != calls.Unlocked {
		return n.askForLeaseLocked(calls.Relock, wanted)
	}
	n.lease.holder = n.client.leases.lastHolder.Add(1)
	if errno := n.askForLeaseLocked(calls.Lock, wanted); errno != 0 {
		return errno
	}
	n.client.leases.add(n)
	n.syncPages() // The last holder may have changed what is cached here.
	return 0
}

func (n *node) askForLeaseLocked(op calls.Op, wanted calls.LockMode) syscall.Errno {
	l := &n.lease
	reply, errno := n.do(calls.Arguments{Op: op, Mode: uint32(wanted), Offset: l.holder, Length: l.stamp, Modified: l.modified}, nil, nil)
	if errno != 0 {
		return errno
	}
	l.mode = wanted
	l.stamp = reply.Offset
	l.modified = reply.Modified
	return 0
}

// releaseLeaseIfUnusedLocked gives the lease up once no program has a lock.
func (n *node) releaseLeaseIfUnusedLocked() {
	if len(n.lease.table) > 0 {
		return
	}
	if n.lease.mode != calls.Unlocked {
		n.syncPages() // The next holder must see what was written to a mapping.
		n.releaseLeaseLocked()
	}
	n.client.leases.remove(n)
}

func (n *node) releaseLeaseLocked() {
	request := &calls.Request{Arguments: calls.Arguments{Op: calls.Unlock, Offset: n.lease.holder}}
	_, _ = n.client.call(request, nil) // It fails only for a machine that has no leases left.
	n.lease.mode = calls.Unlocked
}

// syncPages has the kernel write the file's dirty pages back, and forget them all.
func (n *node) syncPages() {
	_ = n.NotifyContent(0, 0) // It fails for a file that the kernel has forgotten.
}
