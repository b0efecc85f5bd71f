// Package volumefs is the guest's side of a volume: a file system whose every
// operation is a call to the server. It keeps no data but for mapped pages, and a save drops those.
//
// Lock order: kernfs's, file.mu, node.mapsMu, node.dataMu, link.mu, node.mu.
package volumefs

import (
	"bufio"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"

	"ramet/internal/volume/calls"
)

// link is the way to the server. It is not saved.
var link struct {
	mu      sync.Mutex
	changed sync.Cond
	// socket is nil while no server is there. Calls then wait if one is expected, and otherwise fail.
	socket    *os.File
	in        *bufio.Reader
	expected  bool
	sending   []byte
	receiving []byte
}

func init() { link.changed.L = &link.mu }

// Connect takes over a socket, unless that is -1.
func Connect(fd int, expected bool) {
	link.mu.Lock()
	defer link.mu.Unlock()
	defer link.changed.Broadcast()
	if link.expected = expected; fd < 0 {
		return
	}
	_ = link.socket.Close() // It may be nil.
	_ = unix.SetNonblock(fd, true)
	link.socket = os.NewFile(uintptr(fd), "volumes")
	link.in = bufio.NewReader(link.socket)
}

// call cannot be interrupted, so a save never finds one half done. The reply's data is copied to into.
func call(ctx context.Context, request *calls.Request, into []byte) (reply calls.Reply, err error) {
	if len(request.Path) > calls.MaxPath {
		return reply, linuxerr.ENAMETOOLONG
	}
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	link.mu.Lock()
	defer link.mu.Unlock()
	for {
		for link.socket == nil {
			if !link.expected {
				return reply, linuxerr.ESTALE
			}
			link.changed.Wait()
		}
		link.sending = request.Append(link.sending[:0])
		_, err := link.socket.Write(link.sending)
		if request.Op == calls.Close {
			return reply, nil
		}
		unseen := err != nil
		if err == nil {
			err = reply.Read(link.in, &link.receiving)
			unseen = errors.Is(err, unix.ECONNRESET) // The server's end was closed with the request unread.
		}
		if err == nil {
			break
		}
		_ = link.socket.Close()
		if link.socket = nil; !unseen && !request.Op.Repeatable() {
			return reply, linuxerr.EIO
		}
	}
	reply.Data = into[:copy(into, reply.Data)]
	if reply.Errno != 0 {
		return reply, linuxerr.ErrorFromUnix(unix.Errno(reply.Errno))
	}
	return reply, nil
}
