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

// keep returns once the watch is in place, or has failed.
func (all *keptWatches) keep(c *fileCall) error {
	w := &keptWatch{done: make(chan struct{})}
	// It has room for the start and for the end, of which only the first is read.
	ready := make(chan error, 2)
	send := func(event guest.FileEvent) error {
		if event.Type != "ready" {
			return all.record(w, event)
		}
		all.add(c.Watcher, w)
		ready <- nil
		return nil
	}
	go func() {
		running := &watching{fileCall: c, done: w.done, send: send}
		err := running.run()
		all.mu.Lock()
		defer all.mu.Unlock()
		w.err = err
		ready <- err
	}()
	return <-ready
}

func (all *keptWatches) add(id string, w *keptWatch) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byID) >= guest.MaxKeptWatches {
		all.evictLocked()
	}
	all.byID[id] = w
	w.usedAt = time.Now()
}

func (all *keptWatches) record(w *keptWatch, event guest.FileEvent) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(w.events) >= guest.MaxKeptEvents {
		return errdefs.New(errdefs.OutputDropped, "the watch has ended, since %d events were not taken", guest.MaxKeptEvents)
	}
	w.events = append(w.events, event)
	return nil
}

// evictLocked ends the watch that was polled longest ago, since nothing else ends one that its caller has left.
func (all *keptWatches) evictLocked() {
	ids := slices.Collect(maps.Keys(all.byID))
	oldest := slices.MinFunc(ids, func(a, b string) int { return all.byID[a].usedAt.Compare(all.byID[b].usedAt) })
	close(all.byID[oldest].done)
	delete(all.byID, oldest)
}

func errNoWatch(id string) error {
	return errdefs.New(errdefs.NotFound, "the sandbox has no watch %q; it keeps the %d that were polled last", id, guest.MaxKeptWatches)
}

func (all *keptWatches) take(request *guest.FileRequest, stream *wire.Stream) error {
	time.Sleep(2 * time.Millisecond) // The events of what the caller has just done are still on their way.
	events, err := all.drain(request.Watcher)
	if err != nil {
		return err
	}
	for _, event := range events {
		if err := stream.SendJSON(guest.TagValue, event); err != nil {
			return err
		}
	}
	return nil
}

// drain reports a watch's failure only after its last events have been taken.
func (all *keptWatches) drain(id string) ([]guest.FileEvent, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byID[id]
	if w == nil {
		return nil, errNoWatch(id)
	}
	w.usedAt = time.Now()
	if w.events == nil {
		return nil, w.err
	}
	events := w.events
	w.events = nil
	return events, nil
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
