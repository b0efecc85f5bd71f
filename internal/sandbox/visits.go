package sandbox

import (
	"context"
	"sync"
	"time"
)

// visitPatience is how long a move waits for the requests in progress, which it then cuts off.
const visitPatience = 3 * time.Second

// visits counts the requests that a node serves for each sandbox, and holds new ones back while that moves.
type visits struct {
	mu    sync.Mutex
	byKey map[string]*door
}

type door struct {
	visitors int
	// reopened is set while it is closed.
	reopened chan struct{}
}

// use runs change on a door once that is open.
func (v *visits) use(ctx context.Context, key string, change func(*door)) error {
	for {
		v.mu.Lock()
		if v.byKey[key] == nil {
			v.byKey[key] = new(door)
		}
		d := v.byKey[key]
		reopened := d.reopened
		if reopened == nil {
			change(d)
		}
		if v.mu.Unlock(); reopened == nil {
			return nil
		}
		select {
		case <-reopened:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// after changes a door that somebody holds, and returns its visitors.
func (v *visits) after(key string, change func(*door)) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	d := v.byKey[key]
	if change(d); *d == (door{}) {
		delete(v.byKey, key)
	}
	return d.visitors
}

func (v *visits) enter(ctx context.Context, key string) (leave func(), err error) {
	err = v.use(ctx, key, func(d *door) { d.visitors++ })
	return func() { v.after(key, func(d *door) { d.visitors-- }) }, err
}

// tryToEnter returns nil if the door is closed.
func (v *visits) tryToEnter(key string) (leave func()) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	leave, err := v.enter(ended, key)
	if err != nil {
		return nil
	}
	return leave
}

// close returns once the visitors have left, or its patience has ended.
func (v *visits) close(ctx context.Context, key string) (reopen func()) {
	_ = v.use(context.WithoutCancel(ctx), key, func(d *door) { d.reopened = make(chan struct{}) }) // Only its context could make it fail.
	for deadline := time.Now().Add(visitPatience); v.after(key, func(*door) {}) > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(5 * time.Millisecond)
	}
	return func() {
		v.after(key, func(d *door) {
			close(d.reopened)
			d.reopened = nil
		})
	}
}
