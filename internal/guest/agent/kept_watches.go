package agent

import (
	"sync"
	"time"

	"ramet/internal/fault"
	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// keptWatches gather events for callers that poll.
type keptWatches struct {
	mu   sync.Mutex
	byID map[string]*keptWatch
}

type keptWatch struct {
	done chan struct{}
	// These two belong to keptWatches.mu.
	events []guest.FileEvent
	err    error
}

func (all *keptWatches) keep(c *fileCall) error {
	w, ready := &keptWatch{done: make(chan struct{})}, make(chan error, 2)
	go func() {
		err := (&watching{fileCall: c, done: w.done, send: func(event guest.FileEvent) error {
			all.mu.Lock()
			defer all.mu.Unlock()
			switch {
			case event.Type == "ready" && len(all.byID) >= guest.MaxKeptWatches:
				return fault.New(fault.LimitReached, "a sandbox keeps at most %d watches; stop one", guest.MaxKeptWatches)
			case event.Type == "ready":
				all.byID[c.Watcher] = w
				ready <- nil
			case len(w.events) >= guest.MaxKeptEvents:
				return fault.New(fault.OutputDropped, "the watch has ended, since %d events were not taken", guest.MaxKeptEvents)
			default:
				w.events = append(w.events, event)
			}
			return nil
		}}).run()
		all.mu.Lock()
		defer all.mu.Unlock()
		w.err = err
		ready <- err
	}()
	return <-ready
}

func errNoWatch(id string) error { return fault.New(fault.NotFound, "the sandbox has no watch %q", id) }

func (all *keptWatches) take(request *guest.FileRequest, stream *wire.Stream) error {
	time.Sleep(2 * time.Millisecond) // What the caller has just done is still on its way.
	all.mu.Lock()
	w := all.byID[request.Watcher]
	if w == nil {
		all.mu.Unlock()
		return errNoWatch(request.Watcher)
	}
	events, failure := w.events, w.err
	w.events = nil
	all.mu.Unlock()
	if events == nil {
		return failure
	}
	for _, event := range events {
		if err := stream.SendJSON(guest.TagValue, event); err != nil {
			return err
		}
	}
	return nil
}

func (all *keptWatches) end(request *guest.FileRequest, _ *wire.Stream) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byID[request.Watcher]
	if w == nil {
		return errNoWatch(request.Watcher)
	}
	delete(all.byID, request.Watcher)
	close(w.done)
	return nil
}
