package calls

import (
	"bufio"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Caller is a machine's way to whichever server there is.
type Caller struct {
	mu      sync.Mutex
	changed sync.Cond
	// socket is nil while no server is there. Calls then wait if one is expected, and otherwise fail.
	socket    *os.File
	in        *bufio.Reader
	expected  bool
	sending   []byte
	receiving []byte

	connections atomic.Uint64
}

// Connections counts the sockets that it has been given.
func (c *Caller) Connections() uint64 { return c.connections.Load() }

// Connect takes over a socket, unless that is -1.
func (c *Caller) Connect(fd int, expected bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	if c.expected = expected; fd < 0 {
		return
	}
	_ = c.socket.Close() // It may be nil.
	_ = unix.SetNonblock(fd, true)
	c.socket = os.NewFile(uintptr(fd), "volumes")
	c.in = bufio.NewReader(c.socket)
	c.connections.Add(1)
}

// Call cannot be interrupted. The reply's data is copied to into, and any failure is its Errno.
func (c *Caller) Call(request *Request, into []byte) (reply Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		for c.socket == nil {
			if !c.expected {
				return Reply{Results: Results{Errno: uint32(unix.ESTALE)}}
			}
			c.changed.L = &c.mu
			c.changed.Wait()
		}
		c.sending = request.Append(c.sending[:0])
		_, err := c.socket.Write(c.sending)
		if request.Op == Close && err == nil {
			return reply
		}
		unseen := err != nil
		if err == nil {
			err = reply.Read(c.in, &c.receiving)
			unseen = errors.Is(err, unix.ECONNRESET) // The server's end was closed with the request unread.
		}
		if err == nil {
			reply.Data = into[:copy(into, reply.Data)]
			return reply
		}
		_ = c.socket.Close()
		if c.socket = nil; !unseen && !request.Op.Repeatable() {
			return Reply{Results: Results{Errno: uint32(unix.EIO)}}
		}
	}
}
