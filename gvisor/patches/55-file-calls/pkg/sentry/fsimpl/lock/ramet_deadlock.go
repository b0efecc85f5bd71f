package lock

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Process is the owner of a traditional record lock. Linux looks for deadlocks
// only among those, and not among the locks of open files.
type Process interface{ OwnsRecordLocks() }

// maxChain is how many waits are followed in search of a cycle, as in Linux.
const maxChain = 10

// A wait is one process's wait for another's lock.
type wait struct {
	locks  *Locks
	holder UniqueID
}

// waits has the latest wait of each process that is blocked. A save need not keep them,
// because each blocked call begins its wait again. Its mutex nests inside Locks.mu.
var waits = struct {
	sync.Mutex
	of map[UniqueID]*wait
}{of: make(map[UniqueID]*wait)}

// AwaitFree waits until no other owner's lock is in the way, and takes no lock.
func (l *Locks) AwaitFree(ctx context.Context, uid UniqueID, t LockType, r LockRange) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if _, holder := l.firstConflict(uid, t, r); holder == nil {
			return nil
		}
		if err := l.waitUnlessDeadlocked(ctx, uid, t, r); err != nil {
			return err
		}
	}
}

// waitUnlessDeadlocked waits for the next change to l. The caller holds l.mu.
func (l *Locks) waitUnlessDeadlocked(ctx context.Context, uid UniqueID, t LockType, r LockRange) error {
	if _, ok := uid.(Process); ok {
		_, holder := l.firstConflict(uid, t, r)
		w := &wait{locks: l, holder: holder}
		if !w.begin(uid) {
			return linuxerr.EDEADLK
		}
		defer w.end(uid)
	}
	if l.waitForUnlock(ctx) != nil {
		return linuxerr.ErrInterrupted
	}
	return nil
}

// begin returns false if the wait would close a cycle.
func (w *wait) begin(uid UniqueID) bool {
	waits.Lock()
	defer waits.Unlock()
	next := waits.of[w.holder]
	for step := 0; next != nil && step < maxChain; step++ {
		if next.holder == uid {
			return false
		}
		next = waits.of[next.holder]
	}
	waits.of[uid] = w
	return true
}

func (w *wait) end(uid UniqueID) {
	waits.Lock()
	defer waits.Unlock()
	if waits.of[uid] == w {
		delete(waits.of, uid)
	}
}

// wakeWaiters ends their waits at once. A process that has yet to run again
// could otherwise seem to be in a cycle. The caller holds l.mu.
func (l *Locks) wakeWaiters() {
	if l.blockedQueue.IsEmpty() {
		return
	}
	waits.Lock()
	for uid, w := range waits.of {
		if w.locks == l {
			delete(waits.of, uid)
		}
	}
	waits.Unlock()
	l.blockedQueue.Notify(waiter.EventIn)
}

// wakeAfterLock lets readers in, since a new read lock may have replaced a write lock.
func (l *Locks) wakeAfterLock(t LockType, err error) {
	if t == ReadLock && err == nil {
		l.wakeWaiters()
	}
}
