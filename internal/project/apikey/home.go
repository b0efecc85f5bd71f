package apikey

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"
)

// copyPrefix begins the id of a key that is another server's.
const copyPrefix = "home-"

// followGap bounds the requests that unknown keys can cause.
const followGap = 100 * time.Millisecond

type home struct {
	fetch func(context.Context) ([]Key, error)

	mu sync.Mutex
	// next is the reading that has yet to begin, and last the one before.
	next, last *reading
}

type reading struct {
	done chan struct{}
	err  error
}

// SetHome has the ring keep a copy of another server's keys, which goes on working while that is down. It must come before any use.
func (r *KeyStore) SetHome(fetch func(context.Context) ([]Key, error)) { r.home = &home{fetch: fetch} }

// Follow returns once the copy is no older than the call. Callers share a reading.
func (r *KeyStore) Follow(ctx context.Context) error {
	h := r.home
	h.mu.Lock()
	own, before, first := h.next, h.last, h.next == nil
	if first {
		own = &reading{done: make(chan struct{})}
		h.next = own
	}
	h.mu.Unlock()
	if first {
		if before != nil {
			<-before.done
			time.Sleep(followGap)
		}
		h.mu.Lock()
		h.next, h.last = nil, own
		h.mu.Unlock()
		own.err = r.copyHome(context.WithoutCancel(ctx))
		close(own.done)
	}
	<-own.done
	return own.err
}

func (r *KeyStore) copyHome(ctx context.Context) error {
	theirs, err := r.home.fetch(ctx)
	if err != nil {
		return err
	}
	surplus := maps.Clone(r.current().byHash)
	changed := false
	for _, key := range theirs {
		if _, known := surplus[key.Hash]; !known && !strings.HasPrefix(key.ID, copyPrefix) {
			key.ID = copyPrefix + key.ID
			changed, err = true, errors.Join(err, r.store.InsertKey(ctx, key))
		}
		delete(surplus, key.Hash)
	}
	for _, key := range surplus {
		if strings.HasPrefix(key.ID, copyPrefix) {
			changed, err = true, errors.Join(err, r.store.DeleteKey(ctx, key.ID))
		}
	}
	if changed {
		return errors.Join(err, r.Reload(ctx))
	}
	return nil
}
