package flight

import (
	"context"
	"sync"
)

// Locks has one for each name. Its zero value is ready to use.
type Locks struct{ held sync.Map }

// Await waits for whoever has the name, or until ctx ends.
func (l *Locks) Await(ctx context.Context, name string) (unlock func(), err error) {
	for mine := make(chan struct{}); ; {
		other, busy := l.held.LoadOrStore(name, mine)
		if !busy {
			return func() {
				l.held.Delete(name)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Lock waits for whoever has the name.
func (l *Locks) Lock(name string) (unlock func()) {
	unlock, _ = l.Await(context.Background(), name) // Only its context could make it fail.
	return unlock
}
