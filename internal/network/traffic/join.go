package traffic

import (
	"cmp"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Stream is one end of a connection. Reading returns io.EOF only if the peer has sent all that it meant to.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset closes it so that the peer sees a failure, and interrupts the calls in progress.
	Reset()
}

// resetGrace is how long the other direction may go on after a write has failed.
// What the peer sent before it hung up may still be on its way.
const resetGrace = time.Second

// Join copies both ways until both directions have ended, and closes the streams. A failure of one stream resets the other.
func Join(a, b Stream) error {
	reset := func() {
		a.Reset()
		b.Reset()
	}
	toA := direction{to: a, from: b}
	toB := direction{to: b, from: a}
	var background sync.WaitGroup
	background.Go(func() { toA.run(reset) })
	toB.run(reset)
	background.Wait()
	toA.stopGrace()
	toB.stopGrace()
	if err := cmp.Or(toA.err, toB.err); err != nil {
		reset()
		return err
	}
	// Both peers have been told of the end already.
	_ = a.Close()
	_ = b.Close()
	return nil
}

// direction is one half of a Join.
type direction struct {
	to, from Stream
	err      error
	grace    *time.Timer
}

func (d *direction) run(reset func()) {
	readErr, writeErr := copyStream(d.to, d.from)
	switch {
	case writeErr != nil:
		d.err = writeErr
		d.grace = time.AfterFunc(resetGrace, reset)
	case readErr != nil:
		d.err = readErr
		reset()
	}
}

func (d *direction) stopGrace() {
	if d.grace != nil {
		d.grace.Stop()
	}
}

// copyStream copies until the source ends, and passes that end on.
func copyStream(to, from Stream) (readErr, writeErr error) {
	buffer := newCopyBuffer()
	defer buffer.shrink()
	for {
		n, readErr := from.Read(buffer.data)
		if n > 0 {
			if _, err := to.Write(buffer.data[:n]); err != nil {
				return readErr, err
			}
		}
		if readErr == io.EOF {
			return nil, to.CloseWrite()
		}
		if readErr != nil {
			return readErr, nil
		}
		if n >= smallBuffer {
			buffer.grow()
		} else {
			buffer.shrink()
		}
	}
}

const (
	smallBuffer  = 4 << 10
	mediumBuffer = 32 << 10
	largeBuffer  = 255 << 10
)

var (
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	// largeSlots bounds the large buffers in use, since each stalled connection could otherwise hold one.
	largeSlots = semaphore.NewWeighted(128)
)

// copyBuffer is small unless the data keeps filling it, so that an idle connection holds little memory.
type copyBuffer struct {
	data  []byte
	small []byte
	// large is set while data is from the pool.
	large *[largeBuffer]byte
}

func newCopyBuffer() *copyBuffer {
	small := make([]byte, smallBuffer)
	return &copyBuffer{data: small, small: small}
}

func (b *copyBuffer) grow() {
	if len(b.data) > smallBuffer {
		return
	}
	if !largeSlots.TryAcquire(1) {
		b.data = make([]byte, mediumBuffer)
		return
	}
	b.large = largeBuffers.Get().(*[largeBuffer]byte)
	b.data = b.large[:]
}

func (b *copyBuffer) shrink() {
	b.data = b.small
	if b.large == nil {
		return
	}
	largeBuffers.Put(b.large)
	b.large = nil
	largeSlots.Release(1)
}
