package flight

import (
	"context"
	"sync"
)

// Locks has a lock for each name. Waiters get it in the order in which they came. Its zero value is ready to use.
type Locks struct {
	mu     sync.Mutex
	byName map[string]*namedLock
}

type namedLock struct {
	// held is full while somebody has the lock.
	held chan struct{}
	// users counts the holder and the waiters.
	users int
}

// Await waits for whoever has the name, or until ctx ends.
func (l *Locks) Await(ctx context.Context, name string) (unlock func(), err error) {
	unlock, ok := l.TryLock(name)
	if ok {
		return unlock, nil
	}
	lock := l.join(name)
	select {
	case lock.held <- struct{}{}:
		return l.unlocker(name, lock), nil
	case <-ctx.Done():
		l.leave(name, lock)
		return nil, context.Cause(ctx)
	}
}

// Lock waits for whoever has the name.
func (l *Locks) Lock(name string) (unlock func()) {
	unlock, _ = l.Await(context.Background(), name) // Only its context could make it fail.
	return unlock
}

// TryLock takes the lock only if nobody has it.
func (l *Locks) TryLock(name string) (unlock func(), ok bool) {
	lock := l.join(name)
	select {
	case lock.held <- struct{}{}:
		return l.unlocker(name, lock), true
	default:
		l.leave(name, lock)
		return nil, false
	}
}

func (l *Locks) unlocker(name string, lock *namedLock) func() {
	return func() {
		<-lock.held
		l.leave(name, lock)
	}
}

func (l *Locks) join(name string) *namedLock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = make(map[string]*namedLock)
	}
	lock := l.byName[name]
	if lock == nil {
		lock = &namedLock{held: make(chan struct{}, 1)}
		l.byName[name] = lock
	}
	lock.users++
	return lock
}

func (l *Locks) leave(name string, lock *namedLock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lock.users--
	if lock.users == 0 {
		delete(l.byName, name)
	}
}
