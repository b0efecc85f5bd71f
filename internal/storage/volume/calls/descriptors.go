package calls

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// maxDescriptors is how many a reply brings at most.
const maxDescriptors = 2

// Send writes an encoded reply, with its descriptors. It only borrows them.
func Send(socket *os.File, encoded []byte, descriptors []int) error {
	if len(descriptors) == 0 {
		_, err := socket.Write(encoded)
		return err
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var sent int
	var sendErr error
	err = raw.Write(func(fd uintptr) bool {
		sent, sendErr = unix.SendmsgN(int(fd), encoded, unix.UnixRights(descriptors...), nil, unix.MSG_NOSIGNAL)
		return sendErr != unix.EAGAIN && sendErr != unix.EINTR
	})
	if err := errors.Join(err, sendErr); err != nil {
		return err
	}
	return Send(socket, encoded[sent:], nil)
}

// descriptorReader reads from a socket, and collects the descriptors that come with the bytes.
type descriptorReader struct {
	socket      *os.File
	descriptors []int
}

func (r *descriptorReader) Read(buffer []byte) (int, error) {
	raw, err := r.socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	rights := make([]byte, unix.CmsgSpace(4*maxDescriptors))
	var length, rightsLength int
	var receiveErr error
	err = raw.Read(func(fd uintptr) bool {
		// A sentry's filter allows only these flags. MSG_TRUNC means nothing to a Unix stream socket.
		length, rightsLength, _, _, receiveErr = unix.Recvmsg(int(fd), buffer, rights, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		return receiveErr != unix.EAGAIN
	})
	if err := errors.Join(err, receiveErr); err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:rightsLength]) // The kernel wrote them.
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i])
		r.descriptors = append(r.descriptors, more...)
	}
	if length == 0 {
		return 0, io.EOF
	}
	return length, nil
}

// CloseDescriptors closes those that a reply has brought.
func (r *Reply) CloseDescriptors() {
	for _, fd := range r.Descriptors {
		_ = unix.Close(fd) // They are memory.
	}
	r.Descriptors = nil
}
