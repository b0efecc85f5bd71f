package backend

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// lasting is a value that takes long to make. The making goes on if a caller gives up, until the back end closes.
type lasting[T any] struct {
	mu   sync.Mutex
	last *attempt[T]
	// retryAt is set once that has failed.
	retryAt time.Time
}

type attempt[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// refusalLasts is how long later callers get the same refusal at once. Any other failure is tried again.
const refusalLasts = 5 * time.Minute

func (l *lasting[T]) get(ctx context.Context, b *Runtime, produce func(context.Context) (T, error)) (none T, _ error) {
	l.mu.Lock()
	if l.last == nil || (!l.retryAt.IsZero() && !time.Now().Before(l.retryAt)) {
		a := &attempt[T]{done: make(chan struct{})}
		l.last, l.retryAt = a, time.Time{}
		b.tasks.Go(func() {
			defer close(a.done)
			if a.value, a.err = produce(b.ctx); a.err != nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				if l.retryAt = time.Now(); errdefs.Is(a.err, errdefs.Invalid) {
					l.retryAt = l.retryAt.Add(refusalLasts)
				}
			}
		})
	}
	a := l.last
	l.mu.Unlock()
	select {
	case <-a.done:
		return a.value, a.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// isRefused reports whether a caller would get a refusal at once.
func (l *lasting[T]) isRefused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.retryAt)
}
