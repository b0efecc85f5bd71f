package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
)

const (
	// maxReadAhead is more than the buffers of a connection hold.
	maxReadAhead  = 16 << 20
	readAheadStep = 64 << 10
)

// Allowance bounds the memory of a request.
type Allowance interface{ Take(bytes int) bool }

// ReadAhead fetches a body in the background, and passes it to the function use, whose context ends if the body is cut
// off. Over HTTP/1.1 only the end of a body shows that its client has gone, so a handler that is blocked would
// otherwise go on for nobody.
func ReadAhead(ctx context.Context, body io.Reader, allowance Allowance, use func(context.Context, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ahead := &readAhead{allowance: allowance, capacity: readAheadStep}
	ahead.changed.L = &ahead.mu
	var fetching sync.WaitGroup
	defer fetching.Wait() // No handler may read its body after it has returned.
	defer ahead.end(io.ErrClosedPipe)
	fetching.Go(func() {
		err := ahead.fetch(body)
		if !errors.Is(err, io.EOF) {
			cancel(err)
		}
		ahead.end(err)
	})
	return use(ctx, ahead)
}

type readAhead struct {
	allowance Allowance

	mu      sync.Mutex
	changed sync.Cond
	pieces  [][]byte
	// size is the number of bytes in pieces, and capacity is how many the allowance has granted.
	size, capacity int
	err            error
}

func (r *readAhead) fetch(body io.Reader) error {
	buffer := make([]byte, readAheadStep)
	for r.awaitCapacity() {
		n, err := body.Read(buffer)
		r.add(buffer[:n])
		if err != nil {
			return err
		}
	}
	return io.ErrClosedPipe
}

// awaitCapacity returns false if nothing reads any more.
func (r *readAhead) awaitCapacity() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil && r.size >= r.capacity {
		if r.capacity < maxReadAhead && r.allowance.Take(readAheadStep) {
			r.capacity += readAheadStep
			continue
		}
		r.changed.Wait()
	}
	return r.err == nil
}

func (r *readAhead) add(data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.pieces) - 1
	switch {
	case len(data) == 0:
	case last >= 0 && len(r.pieces[last])+len(data) <= readAheadStep: // Single bytes would take many times their size.
		r.pieces[last] = append(r.pieces[last], data...)
	default:
		r.pieces = append(r.pieces, bytes.Clone(data))
	}
	r.size += len(data)
	r.changed.Broadcast()
}

func (r *readAhead) end(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
	r.changed.Broadcast()
}

func (r *readAhead) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.size == 0 && r.err == nil {
		r.changed.Wait()
	}
	if r.size == 0 {
		return 0, r.err
	}
	n := copy(p, r.pieces[0])
	r.pieces[0] = r.pieces[0][n:]
	if len(r.pieces[0]) == 0 {
		r.pieces[0] = nil
		r.pieces = r.pieces[1:]
	}
	r.size -= n
	r.changed.Broadcast()
	return n, nil
}
