// Package protocol is what the server says to a runtime's launcher and to its
// sentries. A running sandbox outlives the server that started it, so a message
// may gain optional fields, but never changes its meaning within a Version.
package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Version is sent in every request, and refused by a peer that differs.
const Version = 1

const (
	maxMessageBytes = 32 << 10
	maxMessageFiles = 253 // The kernel's SCM_MAX_FD.
)

var errTooLarge = errors.New("is too large")

// Conn carries one JSON message per SEQPACKET packet, with open files attached.
// It uses only the system calls and flags that the sentry's filter allows.
type Conn struct {
	file *os.File
	// NeverExecs leaves out MSG_CMSG_CLOEXEC, which that filter forbids.
	NeverExecs bool
	// MaxFiles is how many files a received message may bring. The kernel
	// discards the rest.
	MaxFiles int

	buffer []byte
}

// NewConn takes over a connected socket.
func NewConn(fd int) (*Conn, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &Conn{file: os.NewFile(uintptr(fd), "control socket"), MaxFiles: maxMessageFiles}, nil
}

// Send writes one message. The caller keeps its files.
func (c *Conn) Send(message any, fds ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > maxMessageBytes || len(fds) > maxMessageFiles {
		return fmt.Errorf("a message of %d bytes and %d files %w", len(body), len(fds), errTooLarge)
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Write(func(fd uintptr) bool {
		sendErr = unix.Sendmsg(int(fd), body, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		return sendErr != unix.EAGAIN
	})
	return errors.Join(err, sendErr)
}

// Receive reads one message, and returns its files for the caller to close.
// It returns io.EOF once the peer has gone. Only one may run at a time.
func (c *Conn) Receive(message any) ([]int, error) {
	size, fds, err := c.receivePacket()
	if err != nil {
		return nil, err
	}
	if err := c.decode(size, message); err != nil {
		CloseAll(fds)
		return nil, err
	}
	return fds, nil
}

// receivePacket returns the packet's whole size, which may be more than the buffer has taken.
func (c *Conn) receivePacket() (size int, fds []int, err error) {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	flags := unix.MSG_DONTWAIT | unix.MSG_TRUNC
	if !c.NeverExecs {
		flags |= unix.MSG_CMSG_CLOEXEC
	}
	var rights []byte
	if c.MaxFiles > 0 {
		rights = make([]byte, unix.CmsgSpace(4*c.MaxFiles))
	}
	if c.buffer == nil {
		c.buffer = make([]byte, maxMessageBytes)
	}
	var rightsSize int
	var receiveErr error
	err = raw.Read(func(fd uintptr) bool {
		size, rightsSize, _, _, receiveErr = unix.Recvmsg(int(fd), c.buffer, rights, flags)
		return receiveErr != unix.EAGAIN
	})
	if err != nil || receiveErr != nil {
		return 0, nil, errors.Join(err, receiveErr)
	}
	return size, parseRights(rights[:rightsSize]), nil
}

func (c *Conn) decode(size int, message any) error {
	if size == 0 {
		return io.EOF
	}
	if size > len(c.buffer) {
		return fmt.Errorf("a message of %d bytes is past the limit of %d", size, maxMessageBytes)
	}
	return json.Unmarshal(c.buffer[:size], message)
}

// SetDeadline bounds the calls in progress and later ones.
func (c *Conn) SetDeadline(t time.Time) error { return c.file.SetDeadline(t) }

// Close interrupts the calls in progress.
func (c *Conn) Close() error { return c.file.Close() }

// CloseAll closes descriptors that nothing was written through.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

func parseRights(raw []byte) (fds []int) {
	messages, _ := unix.ParseSocketControlMessage(raw) // The kernel wrote it.
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i])
		fds = append(fds, more...)
	}
	return fds
}

// AwaitHangup blocks until the peer has gone, or Hangup is called. It reads nothing.
func (c *Conn) AwaitHangup() {
	// The wait uses a copy, so that it holds up neither a Receive nor Close.
	fd, err := c.duplicate()
	if err != nil {
		return
	}
	defer unix.Close(fd)
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, -1)
		if err != unix.EINTR {
			return
		}
	}
}

func (c *Conn) duplicate() (int, error) {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(err, dupErr)
}

// Hangup closes the connection for every process that has a copy of this end.
func (c *Conn) Hangup() error {
	if raw, err := c.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	return c.Close()
}
