package agent

import (
	"maps"
	"slices"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// keptWatches gather events for callers that poll.
type keptWatches struct {
	mu   sync.Mutex
	byID map[string]*keptWatch
}

type keptWatch struct {
	done chan struct{}
	// These belong to keptWatches.mu.
	usedAt time.Time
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
			case event.Type == "ready":
				all.makeRoom()
				all.byID[c.Watcher], w.usedAt = w, time.Now()
				ready <- nil
			case len(w.events) >= guest.MaxKeptEvents:
				return errdefs.New(errdefs.OutputDropped, "the watch has ended, since %d events were not taken", guest.MaxKeptEvents)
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

// makeRoom ends the watch that was polled longest ago, since nothing else ends one that its caller has left.
func (all *keptWatches) makeRoom() {
	if len(all.byID) >= guest.MaxKeptWatches {
		oldest := slices.MinFunc(slices.Collect(maps.Keys(all.byID)), func(a, b string) int { return all.byID[a].usedAt.Compare(all.byID[b].usedAt) })
		close(all.byID[oldest].done)
		delete(all.byID, oldest)
	}
}

func errNoWatch(id string) error {
	return errdefs.New(errdefs.NotFound, "the sandbox has no watch %q; it keeps the %d that were polled last", id, guest.MaxKeptWatches)
}

func (all *keptWatches) take(request *guest.FileRequest, stream *wire.Stream) error {
	time.Sleep(2 * time.Millisecond) // What the caller has just done is still on its way.
	all.mu.Lock()
	w := all.byID[request.Watcher]
	if w == nil {
		all.mu.Unlock()
		return errNoWatch(request.Watcher)
	}
	events, failure := w.events, w.err
	w.events, w.usedAt = nil, time.Now()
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
