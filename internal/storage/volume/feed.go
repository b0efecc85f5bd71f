package volume

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// maxFeedBytes bounds the events that wait for one machine. That is about 3,000 of them.
const maxFeedBytes = 256 << 10

// feed takes events to one machine. Whoever adds one never waits for the guest.
type feed struct {
	socket *os.File

	mu      sync.Mutex
	waiting []byte
	// hasOverflowed is set while waiting ends with the event that says so.
	hasOverflowed bool
	// isSending is set while a goroutine writes to the socket, and for good once that has failed.
	isSending bool
}

// newFeed also returns the guest's end of the socket.
func newFeed() (_ *feed, guestEnd int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, -1, err
	}
	_ = unix.Shutdown(ends[0], unix.SHUT_RD) // It is connected. Nothing would read what a guest sends.
	return &feed{socket: os.NewFile(uintptr(ends[0]), "events")}, ends[1], nil
}

func (f *feed) add(event *calls.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hasOverflowed {
		return
	}
	if len(f.waiting) >= maxFeedBytes {
		f.hasOverflowed = true
		event = &calls.Event{EventNumbers: calls.EventNumbers{Mask: unix.IN_Q_OVERFLOW}}
	}
	f.waiting = event.Append(f.waiting)
	if !f.isSending {
		f.isSending = true
		go f.send()
	}
}

// send returns when no event waits, or the socket is closed.
func (f *feed) send() {
	for events := f.takeWaiting(); events != nil; events = f.takeWaiting() {
		if _, err := f.socket.Write(events); err != nil {
			return
		}
	}
}

func (f *feed) takeWaiting() []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.waiting
	f.waiting = nil
	f.hasOverflowed = false
	f.isSending = events != nil
	return events
}

// isAbandoned reports whether the guest has closed its end.
func (f *feed) isAbandoned() (hasHungUp bool) {
	raw, err := f.socket.SyscallConn()
	if err != nil {
		return true
	}
	err = raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		for err := error(unix.EINTR); err == unix.EINTR; {
			_, err = unix.Poll(polled, 0)
		}
		hasHungUp = polled[0].Revents&unix.POLLHUP != 0
	})
	return hasHungUp || err != nil
}

func (f *feed) close() {
	_ = f.socket.Close() // The guest takes the end of the socket for a loss of events.
}
