package calls

import (
	"bufio"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Caller sends a machine's requests to whichever server is running. Its zero value has no server.
type Caller struct {
	mu sync.Mutex
	// changed is signalled by each Connect.
	changed sync.Cond
	// socket is nil while no server is there. Calls then wait if one is expected, and otherwise fail.
	socket    *os.File
	in        *bufio.Reader
	expected  bool
	sending   []byte
	receiving []byte

	connections         atomic.Uint64
	hasUnconfirmedClose atomic.Bool
}

// Connections counts the sockets that it has been given.
func (c *Caller) Connections() uint64 { return c.connections.Load() }

// HasUnconfirmedClose reports whether the last call was a Close, which the server may have yet to carry out.
func (c *Caller) HasUnconfirmedClose() bool { return c.hasUnconfirmedClose.Load() }

// Connect takes over a socket, unless fd is -1. expected says whether calls are to wait while there is no server.
func (c *Caller) Connect(fd int, expected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	c.expected = expected
	if fd < 0 {
		return
	}
	_ = c.socket.Close() // It may be nil.
	_ = unix.SetNonblock(fd, true)
	c.socket = os.NewFile(uintptr(fd), "volumes")
	c.in = bufio.NewReader(c.socket)
	c.connections.Add(1)
}

// Call sends a request and waits for the reply, and cannot be interrupted. The reply's data is copied to into,
// and any failure is its Errno. If the server goes away, Call tries again with the next one, where that is safe.
func (c *Caller) Call(request *Request, into []byte) Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.awaitSocketLocked() {
		var reply Reply
		mayBeDone, err := c.exchangeLocked(request, &reply)
		if err == nil {
			c.hasUnconfirmedClose.Store(request.Op == Close)
			reply.Connection = c.connections.Load()
			reply.Data = into[:copy(into, reply.Data)]
			return reply
		}
		_ = c.socket.Close() // It is broken.
		c.socket = nil
		if mayBeDone && !request.Op.Repeatable() {
			return Reply{Results: Results{Errno: uint32(unix.EIO)}}
		}
	}
	return Reply{Results: Results{Errno: uint32(unix.ESTALE)}}
}

// awaitSocketLocked returns false if there is no server, and none is expected.
func (c *Caller) awaitSocketLocked() bool {
	for c.socket == nil && c.expected {
		c.changed.L = &c.mu
		c.changed.Wait()
	}
	return c.socket != nil
}

// exchangeLocked reports with an error whether the server may have carried the request out.
func (c *Caller) exchangeLocked(request *Request, reply *Reply) (mayBeDone bool, err error) {
	c.sending = request.Append(c.sending[:0])
	if _, err := c.socket.Write(c.sending); err != nil {
		return false, err
	}
	if request.Op == Close {
		return true, nil
	}
	err = c.receiveLocked(request.Op, reply)
	wasUnread := errors.Is(err, unix.ECONNRESET) // The server's end was closed with the request still in it.
	return !wasUnread, err
}

func (c *Caller) receiveLocked(op Op, reply *Reply) error {
	if op != Attach && op != Listen {
		return reply.Read(c.in, &c.receiving)
	}
	in := descriptorReader{socket: c.socket} // Between calls, c.in is empty.
	err := reply.Read(&in, &c.receiving)
	reply.Descriptors = in.descriptors
	if err != nil {
		reply.CloseDescriptors()
	}
	return err
}
