package fuse

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// A save stops the daemon too, so it cannot wait for an answer. It ends the part of the system call that waits, and
// the call keeps its request. The next part comes to the same request, and waits for the first one's answer instead
// of sending it again. So the daemon sees each request once, and no interrupt.

// keptRequest is one that an earlier part of a call has sent. They form a list.
type keptRequest struct {
	conn    *connection
	request *Request
	future  *futureResponse
	next    *keptRequest
}

// maxKeptRequests bounds the list. A part leaves at most one, and the next part normally takes that.
const maxKeptRequests = 4

// keptBy returns the first of a call's list, or nil.
func keptBy(t *kernel.Task) *keptRequest {
	if t == nil || t.RequestsOfCall() == nil {
		return nil
	}
	first, _ := (*t.RequestsOfCall()).(*keptRequest)
	return first
}

func (k *keptRequest) keep(t *kernel.Task) {
	if t.RequestsOfCall() == nil {
		return
	}
	k.next = keptBy(t)
	*t.RequestsOfCall() = k
	for count := 1; k != nil; count++ {
		if count == maxKeptRequests {
			k.next = nil
		}
		k = k.next
	}
}

// takeKept removes the first request that matches from a call's list, and returns it or nil.
func takeKept(t *kernel.Task, matches func(*keptRequest) bool) *keptRequest {
	var previous *keptRequest
	for k := keptBy(t); k != nil; k = k.next {
		switch {
		case !matches(k):
			previous = k
			continue
		case previous != nil:
			previous.next = k.next
		case k.next != nil:
			*t.RequestsOfCall() = k.next
		default:
			*t.RequestsOfCall() = nil
		}
		return k
	}
	return nil
}

func (r *Request) payload() []byte { return r.data[linux.SizeOfFUSEHeaderIn:] }

func (r *Request) isSameAs(other *Request) bool {
	return r.hdr.Opcode == other.hdr.Opcode && r.hdr.NodeID == other.hdr.NodeID && bytes.Equal(r.payload(), other.payload())
}

// keptChangeOfNames returns a request to make, move or remove a name that the caller has sent in an earlier part, or nil.
// The daemon may have carried that out. So the caller must take the names to be as it found them then.
func keptChangeOfNames(ctx context.Context) *Request {
	for k := keptBy(blockingTask(ctx)); k != nil; k = k.next {
		switch k.request.hdr.Opcode {
		case linux.FUSE_CREATE, linux.FUSE_MKNOD, linux.FUSE_MKDIR, linux.FUSE_SYMLINK, linux.FUSE_LINK,
			linux.FUSE_RENAME, linux.FUSE_UNLINK, linux.FUSE_RMDIR:
			return k.request
		}
	}
	return nil
}

// isMakingName reports whether a name that has no dentry is one that the caller's kept request makes.
func isMakingName(ctx context.Context, name string) bool {
	change := keptChangeOfNames(ctx)
	if change == nil || change.hdr.Opcode == linux.FUSE_UNLINK || change.hdr.Opcode == linux.FUSE_RMDIR {
		return false
	}
	if change.hdr.Opcode == linux.FUSE_SYMLINK {
		return bytes.HasPrefix(change.payload(), []byte(name+"\x00"))
	}
	return bytes.HasSuffix(change.payload(), []byte(name+"\x00"))
}

// callAndWait sends a request, unless an earlier part of the system call has, and waits for the answer.
func (conn *connection) callAndWait(t *kernel.Task, r *Request) (*Response, error) {
	kept := takeKept(t, func(k *keptRequest) bool { return k.conn == conn && k.request.isSameAs(r) })
	if kept != nil {
		return kept.wait(t)
	}
	if t.StopRequested() && !r.force {
		return nil, endPart(t)
	}
	if r.force && conn.activeRequests() > 2*conn.maxActiveRequests {
		return nil, linuxerr.EIO
	}
	future, err := conn.callFuture(t, r)
	if err != nil {
		return nil, err
	}
	return (&keptRequest{conn: conn, request: r, future: future}).wait(t)
}

func endPart(t *kernel.Task) error {
	t.EndPart()
	return linuxerr.ERESTARTSYS
}

// wait tells the daemon of a signal, but as on Linux only a fatal one ends the wait.
func (k *keptRequest) wait(t *kernel.Task) (*Response, error) {
	conn := k.conn
	// A restored future's channel is open even if it has its answer.
	if conn.isAnswered(k.future) || t.Block(k.future.ch) == nil {
		return k.future.getResponse(), nil
	}
	if !t.StopRequested() {
		if t.PendingSignals()&^t.SignalMask() != 0 { // An earlier stop may have left the task interrupted.
			conn.fuseConn.interrupt(k.future)
		}
		if t.BlockKillable(k.future.ch) == nil {
			return k.future.getResponse(), nil
		}
	}
	defer conn.noteUnattended(k.request)
	if t.FatalSignalPending() {
		return conn.abandonRequest(k.request, k.future, true /* killed */, linuxerr.EINTR)
	}
	k.keep(t)
	return nil, endPart(t)
}

// FinishClose is the next part of a close, whose descriptor has gone in the first.
func (k *keptRequest) FinishClose(t *kernel.Task) error {
	*t.RequestsOfCall() = nil
	response, err := k.wait(t)
	if err != nil {
		return err
	}
	if err := response.Error(); !linuxerr.Equals(linuxerr.ENOSYS, err) {
		return err
	}
	return nil
}

func (conn *connection) isAnswered(future *futureResponse) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.completions[future.unique] != future
}

func (conn *connection) activeRequests() uint64 {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.numActiveRequests
}

// noteUnattended remembers a request for which no task waits now, so that its file is not released under it.
func (conn *connection) noteUnattended(r *Request) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.completions[r.id] == nil {
		return
	}
	if conn.ending.unattended == nil {
		conn.ending.unattended = make(map[linux.FUSEOpID]uint64)
	}
	conn.ending.unattended[r.id] = r.hdr.NodeID
}

func (conn *connection) hasUnattended(nodeID uint64) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	for _, each := range conn.ending.unattended {
		if each == nodeID && conn.connected {
			return true
		}
	}
	return false
}
