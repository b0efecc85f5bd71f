package fuse

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/marshal"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sync"
	"gvisor.dev/gvisor/pkg/waiter"
)

// The last close of a file may come from a task that is dying, or in a call that cannot be repeated after a save.
// So no task and no goroutine carries it out. Each of the daemon's replies takes it a step further.

// ending is what a connection has to finish before it may end.
type ending struct {
	// unattended has the node of each outstanding request for which no task waits. It is guarded by connection.mu.
	unattended map[linux.FUSEOpID]uint64

	// mu comes before localCopy.mu and connection.mu.
	mu          sync.Mutex
	releases    []*release
	isUnmounted bool
}

const (
	// maxActiveReleases are under way at once, and the others wait.
	maxActiveReleases = 64
	// maxReleases may wait before no further file can be opened.
	maxReleases = 1 << 16
)

// release writes back what was changed in a file's mappings, and then has the daemon close it.
type release struct {
	// inode is referenced, since a daemon must not forget a node that it has open.
	inode  *inode
	creds  *auth.Credentials
	handle uint64
	flags  uint32
	// opcode is zero once nothing is left to send.
	opcode   linux.FUSEOpcode
	usesCopy bool
	// writesBack is set until all is written, of which offset is the next part and sent the data that is on its way.
	writesBack bool
	offset     int64
	sent       []byte
	awaited    *futureResponse
	// written is closed when writesBack is cleared. It is nil after a restore, when nobody waits.
	written chan struct{}
}

// release is Release. As on Linux the caller waits for the writes, but here a save or a fatal signal ends that wait.
func (fd *fileDescription) release(ctx context.Context) {
	i := fd.inode()
	conn := i.fs.conn
	i.IncRef()
	written := make(chan struct{})
	r := &release{inode: i, creds: fd.vfsfd.Credentials(), handle: fd.Fh, flags: fd.statusFlags(), written: written}
	r.usesCopy = fd.mapping.usesCopy
	writesBack := fd.mapping.writesBack && i.local.dropWriter()
	r.writesBack = writesBack
	if i.filemode().IsDir() {
		r.opcode = linux.FUSE_RELEASEDIR
	} else if !conn.noOpen {
		r.opcode = linux.FUSE_RELEASE
	}
	conn.ending.mu.Lock()
	conn.ending.releases = append(conn.ending.releases, r)
	conn.ending.mu.Unlock()
	conn.advanceReleases(ctx)
	if t := blockingTask(ctx); t != nil && writesBack {
		_ = t.BlockKillable(written)
	}
}

func (conn *connection) hasTooManyReleases() bool {
	conn.ending.mu.Lock()
	defer conn.ending.mu.Unlock()
	return len(conn.ending.releases) >= maxReleases
}

// advanceReleases never waits for the daemon. It ends the connection when the last release after an unmount is done.
func (conn *connection) advanceReleases(ctx context.Context) {
	e := &conn.ending
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := 0; i < min(len(e.releases), maxActiveReleases); {
		r := e.releases[i]
		if !r.advance() {
			i++
			continue
		}
		e.releases = slices.Delete(e.releases, i, i+1)
		r.inode.DecRef(ctx)
	}
	if e.isUnmounted && len(e.releases) == 0 {
		conn.Abort(ctx)
		conn.waitQueue.Notify(waiter.ReadableEvents | waiter.EventErr)
	}
}

func (conn *connection) unmount(ctx context.Context) {
	conn.ending.mu.Lock()
	conn.ending.isUnmounted = true
	conn.ending.mu.Unlock()
	conn.advanceReleases(ctx)
}

func (r *release) advance() (isDone bool) {
	conn := r.inode.fs.conn
	if r.awaited != nil && !conn.isAnswered(r.awaited) {
		return false
	}
	if r.writesBack && r.writeNext() {
		return false
	}
	if r.usesCopy {
		r.inode.local.dropUser()
		r.usesCopy = false
	}
	if conn.hasUnattended(r.inode.nodeID) {
		return false
	}
	opcode := r.opcode
	r.opcode = 0
	return opcode == 0 || !r.send(opcode, &linux.FUSEReleaseIn{Fh: r.handle, Flags: r.flags})
}

// writeNext takes the answer to the last write, and sends another if anything is left.
func (r *release) writeNext() (isSent bool) {
	local := &r.inode.local
	if r.awaited != nil {
		// As on Linux, only a sync tells of a failure.
		written, err := local.finishWriteBack(r.awaited.getResponse(), r.sent, r.offset)
		if err != nil {
			written = len(r.sent)
		}
		r.offset += int64(written)
		r.awaited = nil
	}
	r.sent, r.offset = local.nextChanged(r.offset, r.inode.fs.conn.maxWriteBytes())
	if len(r.sent) > 0 && r.send(linux.FUSE_WRITE, writeBackOf(r.handle, r.sent, r.offset)) {
		return true
	}
	r.writesBack = false
	if r.written != nil {
		close(r.written)
	}
	return false
}

// send returns false if the connection has ended.
func (r *release) send(opcode linux.FUSEOpcode, payload marshal.Marshallable) (isSent bool) {
	conn := r.inode.fs.conn
	request := conn.NewRequest(r.creds, 0, r.inode.nodeID, opcode, payload)
	conn.mu.Lock()
	defer conn.mu.Unlock()
	var err error
	r.awaited, err = conn.callFutureLocked(request)
	return err == nil
}

// forget tells the daemon that the kernel no longer knows a node from some look-ups. It has no answer.
func (conn *connection) forget(nodeID, lookups uint64) {
	if lookups == 0 || nodeID <= linux.FUSE_ROOT_ID {
		return
	}
	count := primitive.Uint64(lookups)
	request := conn.NewRequest(&auth.Credentials{}, 0, nodeID, linux.FUSE_FORGET, &count)
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.connected {
		conn.queue.PushBack(request)
		conn.waitQueue.Notify(waiter.ReadableEvents)
	}
}
