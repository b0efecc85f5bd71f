// Package volumefs is a microVM's side of a volume: a FUSE file system whose every operation is a call to the server.
package volumefs

import (
	"bufio"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/storage/volume/calls"
)

// Client is the way to the vmm, which answers every call. It is locked for each.
type Client struct {
	sync.Mutex
	port               io.Writer
	in                 *bufio.Reader
	sending, receiving []byte
	leases             *leases
}

// NewClient takes over a serial port.
func NewClient(port io.ReadWriter) *Client {
	return &Client{port: port, in: bufio.NewReader(port), leases: newLeases()}
}

// call copies the reply's data to into.
func (c *Client) call(request *calls.Request, into []byte) (reply calls.Reply, _ syscall.Errno) {
	if len(request.Path) > calls.MaxPath {
		return reply, unix.ENAMETOOLONG
	}
	c.Lock()
	defer c.Unlock()
	c.sending = request.Append(c.sending[:0])
	if _, err := c.port.Write(c.sending); err != nil {
		return reply, unix.EIO
	}
	if err := reply.Read(c.in, &c.receiving); err != nil {
		return reply, unix.EIO
	}
	if reply.Mode&unix.S_IFMT == unix.S_IFIFO {
		// The kernel would open a named pipe itself, and wait for a writer that cannot come.
		reply.Mode = reply.Mode&^unix.S_IFMT | unix.S_IFSOCK
	}
	reply.Data = into[:copy(into, reply.Data)]
	return reply, syscall.Errno(reply.Errno)
}

// Mount mounts a volume for the calling thread, and serves it until its last use has ended.
func Mount(client *Client, m protocol.Mount) error {
	root := &node{volume: &volume{client: client, key: m.Key}}
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if m.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	const most = calls.MaxData / 2
	settings := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d", device, most)
	if err := unix.Mount("volume", m.Path, "fuse.ramet", flags, settings); err != nil {
		_ = unix.Close(device)
		return err
	}
	// Nothing is cached unchecked, since others change the volume too.
	options := &fs.Options{NullPermissions: true, EntryTimeout: new(time.Duration), AttrTimeout: new(time.Duration)}
	options.MountOptions = fuse.MountOptions{MaxWrite: most, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true, EnableLocks: true}
	server, err := fuse.NewServer(unlockOnClose{fs.NewNodeFS(root, options)}, fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err == nil {
		go server.Serve()
	}
	return err
}

type volume struct {
	client *Client
	key    string
}
