package fleet

import (
	"context"
	"sync"
	"sync/atomic"
)

// LeaderTask is background work that only the leader does.
type LeaderTask struct {
	Start func(context.Context) error
	// Stop may be called for a task that has not started.
	Stop func()
}

// IsLeader reports whether this node does the leader's work.
func (n *Node) IsLeader() bool { return n.leadership.leading.Load() && n.lease.isHeld() }

// leadership runs the leader's tasks for as long as this node has the leader's pin.
type leadership struct {
	store Store
	tasks []LeaderTask

	// mu is held while the tasks start or stop.
	mu      sync.Mutex
	leading atomic.Bool
}

// assume starts all tasks or none. It does nothing once the node's lifetime has ended, since nothing would stop the tasks.
func (l *leadership) assume(ctx, lifetime context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leading.Load() || lifetime.Err() != nil {
		return nil
	}
	for _, task := range l.tasks {
		if err := task.Start(ctx); err != nil {
			l.stopTasks()
			return err
		}
	}
	l.leading.Store(true)
	l.store.SetLeading(true)
	return nil
}

func (l *leadership) resign() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leading.Load() {
		l.stopTasks()
	}
}

// stopTasks needs mu.
func (l *leadership) stopTasks() {
	for _, task := range l.tasks {
		task.Stop()
	}
	l.leading.Store(false)
	l.store.SetLeading(false)
}
