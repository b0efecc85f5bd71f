package flight

import "sync"

// Locks has one for each name. Its zero value is ready to use.
type Locks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

// Lock waits for whoever has the name.
func (l *Locks) Lock(name string) (unlock func()) {
	for {
		l.mu.Lock()
		other := l.held[name]
		if other == nil {
			break
		}
		l.mu.Unlock()
		<-other
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = make(map[string]chan struct{})
	}
	released := make(chan struct{})
	l.held[name] = released
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(released)
	}
}
