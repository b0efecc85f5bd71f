package backend

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// background runs the work that outlasts the request which began it.
type background struct {
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

func newBackground() *background {
	ctx, cancel := context.WithCancel(context.Background())
	return &background{ctx: ctx, cancel: cancel}
}

func (b *background) run(task func(context.Context)) {
	b.tasks.Go(func() { task(b.ctx) })
}

// stop cancels all tasks, and waits for them.
func (b *background) stop() {
	b.cancel()
	b.tasks.Wait()
}

// lazy is a value that takes long to make, and is made at its first use. The work goes on if a caller gives up.
type lazy[T any] struct {
	mu   sync.Mutex
	last *attempt[T]
	// retryAt is set once the last attempt has failed.
	retryAt time.Time
}

type attempt[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// refusalLifetime is how long later callers get the same refusal at once. Any other failure is tried again by the next caller.
const refusalLifetime = 5 * time.Minute

func (l *lazy[T]) get(ctx context.Context, b *background, produce func(context.Context) (T, error)) (T, error) {
	a := l.begin(b, produce)
	select {
	case <-a.done:
		return a.value, a.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// begin returns the last attempt, unless a new one is due.
func (l *lazy[T]) begin(b *background, produce func(context.Context) (T, error)) *attempt[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	retryIsDue := !l.retryAt.IsZero() && !time.Now().Before(l.retryAt)
	if l.last != nil && !retryIsDue {
		return l.last
	}
	a := &attempt[T]{done: make(chan struct{})}
	l.last = a
	l.retryAt = time.Time{}
	b.run(func(ctx context.Context) {
		defer close(a.done)
		a.value, a.err = produce(ctx)
		if a.err != nil {
			l.scheduleRetry(a.err)
		}
	})
	return a
}

func (l *lazy[T]) scheduleRetry(failure error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retryAt = time.Now()
	if errdefs.Is(failure, errdefs.Invalid) {
		l.retryAt = l.retryAt.Add(refusalLifetime)
	}
}

// isRefused reports whether a caller would get a refusal at once.
func (l *lazy[T]) isRefused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.retryAt)
}

// peek returns the value if it has been made. The background work must have stopped.
func (l *lazy[T]) peek() (value T, ok bool) {
	if l.last == nil || l.last.err != nil {
		return value, false
	}
	return l.last.value, true
}
