package agent

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// dial joins a stream to a port. From in here it reaches a listener on any of the
// guest's addresses, and needs no network.
func dial(port *int, stream *wire.Stream) error {
	socket, err := connectLocally(*port)
	if err != nil {
		return err
	}
	defer socket.Close()
	raw, _ := socket.SyscallConn() // It fails only for a nil file.
	control := func(change func(fd int) error) { _ = raw.Control(func(fd uintptr) { _ = change(int(fd)) }) }
	// Unless both directions end well, closing is a reset. A restore ends the stream too.
	control(func(fd int) error {
		return errors.Join(unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1), unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	})
	if err := stream.SendJSON(guest.TagValue, true); err != nil {
		return err
	}
	received := make(chan error, 1)
	var finished atomic.Bool
	go func() {
		_, err := io.Copy(struct{ io.Writer }{socket}, &guest.DataReader{Stream: stream})
		if err == nil {
			finished.Store(true)
			control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
		}
		received <- err
		<-stream.Done()
		_ = socket.Close()
	}()
	data := guest.DataWriter{Stream: stream}
	if _, err = io.CopyBuffer(data, struct{ io.Reader }{socket}, make([]byte, wire.Chunk)); err == nil {
		control(func(fd int) error { // A reset reads as an end once a write has taken its error.
			if _, err = unix.Getpeername(fd); finished.Load() {
				err = nil
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	if err := data.Close(); err != nil {
		return err
	}
	if err := <-received; err != nil {
		return err
	}
	control(func(fd int) error { return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{}) })
	return nil
}

func connectLocally(port int) (socket *os.File, err error) {
	for _, address := range []unix.Sockaddr{
		&unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}},
		&unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}},
		&unix.SockaddrInet4{Port: port, Addr: guest.Address},
	} {
		if socket, err = connect(address); err == nil {
			return socket, nil
		}
	}
	return nil, errdefs.New(errdefs.NotFound, "port %d is not open in the sandbox: %v", port, err)
}

func connect(address unix.Sockaddr) (*os.File, error) {
	family := unix.AF_INET
	if _, is6 := address.(*unix.SockaddrInet6); is6 {
		family = unix.AF_INET6
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "port")
	raw, _ := socket.SyscallConn()
	var connectErr error
	err = raw.Write(func(fd uintptr) bool { // Connecting again says how the first try went.
		connectErr = unix.Connect(int(fd), address)
		return connectErr != unix.EINPROGRESS && connectErr != unix.EALREADY && connectErr != unix.EINTR
	})
	if err = cmp.Or(err, connectErr); err != nil && err != unix.EISCONN {
		_ = socket.Close()
		return nil, err
	}
	return socket, nil
}
