package agent

import (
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
	// Unless both directions end well, closing is a reset. A restore ends the stream too.
	withFD(socket, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_NODELAY, 1)
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	if err := stream.SendJSON(guest.TagValue, true); err != nil {
		return err
	}
	r := &relay{socket: socket, stream: stream}
	received := make(chan error, 1)
	go func() {
		received <- r.copyToPort()
		<-stream.Done()
		_ = socket.Close() // This ends a read that is in progress.
	}()
	if err := r.copyFromPort(); err != nil {
		return err
	}
	if err := <-received; err != nil {
		return err
	}
	withFD(socket, func(fd int) { _ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{}) })
	return nil
}

// relay carries one connection between the host and a port.
type relay struct {
	socket *os.File
	stream *wire.Stream
	// allWritten is set once the port has been given all of the host's data.
	allWritten atomic.Bool
}

func (r *relay) copyToPort() error {
	if _, err := io.Copy(struct{ io.Writer }{r.socket}, &guest.DataReader{Stream: r.stream}); err != nil {
		return err
	}
	r.allWritten.Store(true)
	withFD(r.socket, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
	return nil
}

func (r *relay) copyFromPort() error {
	data := guest.DataWriter{Stream: r.stream}
	if _, err := io.CopyBuffer(data, struct{ io.Reader }{r.socket}, make([]byte, wire.Chunk)); err != nil {
		return err
	}
	// A reset reads as an end once a write has taken its error. The socket then has no peer.
	var disconnected error
	withFD(r.socket, func(fd int) { _, disconnected = unix.Getpeername(fd) })
	if disconnected != nil && !r.allWritten.Load() {
		return disconnected
	}
	return data.Close()
}

func connectLocally(port int) (socket *os.File, err error) {
	addresses := []unix.Sockaddr{
		&unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}},
		&unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}},
		&unix.SockaddrInet4{Port: port, Addr: guest.Address},
	}
	for _, address := range addresses {
		socket, err = connect(address)
		if err == nil {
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
	raw, _ := socket.SyscallConn() // It fails only for a nil file.
	var connectErr error
	err = raw.Write(func(fd uintptr) bool {
		// Connecting again says how the first try went.
		connectErr = unix.Connect(int(fd), address)
		return connectErr != unix.EINPROGRESS && connectErr != unix.EALREADY && connectErr != unix.EINTR
	})
	if err == nil {
		err = connectErr
	}
	if err != nil && err != unix.EISCONN {
		_ = socket.Close()
		return nil, err
	}
	return socket, nil
}
