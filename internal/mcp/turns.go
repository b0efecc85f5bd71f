package mcp

import (
	"context"
	"sync"
)

// turns are locks by name, for calls that a model makes at the same time.
type turns struct{ taken sync.Map }

func (t *turns) take(ctx context.Context, name string) (release func(), err error) {
	for mine := make(chan struct{}); ctx.Err() == nil; {
		other, busy := t.taken.LoadOrStore(name, mine)
		if !busy {
			return func() {
				t.taken.Delete(name)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}
