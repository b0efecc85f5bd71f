package apikey

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
)

// copyPrefix begins the id of a key that is a copy of one in the home region.
const copyPrefix = "home-"

func isCopy(id string) bool { return strings.HasPrefix(id, copyPrefix) }

// minSyncGap bounds the requests to the home region that callers with unknown keys can cause.
const minSyncGap = 100 * time.Millisecond

// homeRegion is another server whose keys this one accepts.
type homeRegion struct {
	fetch func(context.Context) ([]Key, error)

	mu sync.Mutex
	// next has yet to begin, so more callers can join it. last is running, or has ended.
	next, last *keySync
}

// keySync is one update of the copies.
type keySync struct {
	done chan struct{}
	err  error
}

// SetHome has the store keep copies of another server's keys, which go on working while that server is down.
// It must be called before any other method.
func (s *KeyStore) SetHome(fetch func(context.Context) ([]Key, error)) {
	s.home = &homeRegion{fetch: fetch}
}

// Follow returns once the copies of the home region's keys are no older than the call. Callers share one update.
func (s *KeyStore) Follow(ctx context.Context) error {
	next, isNew := s.home.joinNext()
	if isNew {
		s.home.beginNext()
		next.err = s.syncCopies(context.WithoutCancel(ctx))
		close(next.done)
	}
	<-next.done
	return next.err
}

// joinNext returns the update that has yet to begin. If that update is new, the caller must run it.
func (h *homeRegion) joinNext() (_ *keySync, isNew bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.next != nil {
		return h.next, false
	}
	h.next = &keySync{done: make(chan struct{})}
	return h.next, true
}

// beginNext waits for the turn of the next update, and then lets no more callers join it.
func (h *homeRegion) beginNext() {
	h.mu.Lock()
	last := h.last
	h.mu.Unlock()
	if last != nil {
		<-last.done
		time.Sleep(minSyncGap)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = h.next
	h.next = nil
}

// syncCopies goes on after a write has failed, so that one failure holds up no revocation.
func (s *KeyStore) syncCopies(ctx context.Context) error {
	theirs, err := s.home.fetch(ctx)
	if err != nil {
		return err
	}
	missing, surplus := s.current().compareCopies(theirs)
	if len(missing) == 0 && len(surplus) == 0 {
		return nil
	}
	var failures []error
	for _, key := range missing {
		key.ID = copyPrefix + key.ID
		failures = append(failures, s.store.InsertKey(ctx, key))
	}
	for _, key := range surplus {
		failures = append(failures, s.store.DeleteKey(ctx, key.ID))
	}
	failures = append(failures, s.Reload(ctx))
	return errors.Join(failures...)
}

// compareCopies returns the home region's own keys that have no copy, and the copies whose keys are gone.
func (x *index) compareCopies(theirs []Key) (missing, surplus []Key) {
	atHome := make(map[string]bool)
	for _, key := range theirs {
		atHome[key.Hash] = true
		_, isKnown := x.byHash[key.Hash]
		if !isKnown && !isCopy(key.ID) {
			missing = append(missing, key)
		}
	}
	for _, key := range x.all {
		if isCopy(key.ID) && !atHome[key.Hash] {
			surplus = append(surplus, key)
		}
	}
	return missing, surplus
}
