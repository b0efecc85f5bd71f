package database

import "sync/atomic"

// signal wakes all who wait for it. Raising it costs next to nothing while nobody waits.
type signal struct {
	waiting atomic.Pointer[chan struct{}]
}

// next returns a channel that the next raise closes.
func (s *signal) next() <-chan struct{} {
	for {
		if waiting := s.waiting.Load(); waiting != nil {
			return *waiting
		}
		s.waiting.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (s *signal) raise() {
	if waiting := s.waiting.Swap(nil); waiting != nil {
		close(*waiting)
	}
}

func (s *signal) isAwaited() bool { return s.waiting.Load() != nil }
