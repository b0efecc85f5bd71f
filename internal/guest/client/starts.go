package client

import (
	"sync"
	"time"
)

// pendingStarts counts the commands that were sent, and have no process yet.
type pendingStarts struct {
	mu    sync.Mutex
	count int
	// none is made for a caller that waits, and is closed when the count falls to zero.
	none chan struct{}
}

func (p *pendingStarts) add() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count++
}

func (p *pendingStarts) done() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count--
	if p.count == 0 && p.none != nil {
		close(p.none)
		p.none = nil
	}
}

// wait returns once the count is zero, or the timeout has passed.
func (p *pendingStarts) wait(timeout time.Duration) {
	p.mu.Lock()
	if p.count == 0 {
		p.mu.Unlock()
		return
	}
	if p.none == nil {
		p.none = make(chan struct{})
	}
	none := p.none
	p.mu.Unlock()

	select {
	case <-none:
	case <-time.After(timeout):
	}
}
