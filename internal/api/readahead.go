package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
)

const (
	// mostReadAhead is more than the buffers of a connection hold.
	mostReadAhead = 16 << 20
	readAheadStep = 64 << 10
)

// Allowance bounds the memory of a request.
type Allowance interface{ Take(bytes int) bool }

// ReadAhead has use read a body that is fetched without waiting for it. Over HTTP/1.1, only the end of a
// body shows that its client has gone, so a handler that is held up would otherwise go on for nobody.
// use's context ends once the body is cut off.
func ReadAhead(ctx context.Context, body io.Reader, allowance Allowance, use func(context.Context, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ahead := &readAhead{allowance: allowance, room: readAheadStep}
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
	// pieces have size bytes together, and there is room for so many.
	pieces     [][]byte
	size, room int
	err        error
}

func (r *readAhead) fetch(body io.Reader) error {
	buffer := make([]byte, readAheadStep)
	for r.awaitRoom() {
		n, err := body.Read(buffer)
		r.add(buffer[:n])
		if err != nil {
			return err
		}
	}
	return io.ErrClosedPipe
}

// awaitRoom returns false if nothing reads any more.
func (r *readAhead) awaitRoom() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil && r.size >= r.room {
		if r.room < mostReadAhead && r.allowance.Take(readAheadStep) {
			r.room += readAheadStep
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
