package sandboxtest

import (
	"bytes"
	"io"
	"sync"
)

// pipe is one direction of a machine's channel. Like the real one it has a buffer, and it outlives the
// ends that a server opens and closes.
type pipe struct {
	mu      sync.Mutex
	changed sync.Cond
	data    bytes.Buffer
	broken  bool
}

func newPipe() *pipe {
	p := new(pipe)
	p.changed.L = &p.mu
	return p
}

func (p *pipe) open() *pipeEnd { return &pipeEnd{pipe: p} }

// breakOff is for a machine that has died.
func (p *pipe) breakOff() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.broken = true
	p.changed.Broadcast()
}

// pipeEnd stands for one descriptor of a pipe.
type pipeEnd struct {
	*pipe
	closed bool
}

func (e *pipeEnd) Read(buffer []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.data.Len() == 0 && !e.broken && !e.closed {
		e.changed.Wait()
	}
	if e.closed {
		return 0, io.ErrClosedPipe
	}
	if e.broken {
		return 0, io.EOF
	}
	return e.data.Read(buffer)
}

func (e *pipeEnd) Write(data []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.broken || e.closed {
		return 0, io.ErrClosedPipe
	}
	e.changed.Broadcast()
	return e.data.Write(data)
}

func (e *pipeEnd) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.changed.Broadcast()
	return nil
}
