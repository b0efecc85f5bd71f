package apikey

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// Store keeps keys. A write that has returned survives a power cut.
type Store interface {
	InsertKey(ctx context.Context, key Key) error
	// DeleteKey also deletes all keys that were made through this one. The spared keys first pass to its own maker.
	DeleteKey(ctx context.Context, id string, spared ...string) error
	Keys(ctx context.Context) ([]Key, error)
	// Revocations returns when each project, or AnyProject, last lost a key that could use its sandboxes.
	Revocations(ctx context.Context) (map[string]time.Time, error)
}

// AnyProject stands for a project that is not known.
const AnyProject = "*"

// KeyStore has all of a server's keys in memory.
type KeyStore struct {
	store   Store
	ownHash string
	// home is nil unless the server also accepts the keys of a home region.
	home *homeRegion
	// watches has each *watch as a key.
	watches sync.Map

	mu sync.RWMutex
	// known is replaced with each change, so that an older read of the store cannot undo a change.
	known *index
	// expiry fires when the next key expires.
	expiry *time.Timer
}

// Open loads the stored keys. The server's own secret is an admin key too, and is not stored.
func Open(ctx context.Context, store Store, ownSecret string) (*KeyStore, error) {
	s := &KeyStore{store: store, ownHash: hash(ownSecret), known: newIndex(nil, nil)}
	s.expiry = time.AfterFunc(math.MaxInt64, s.checkWatches)
	if err := s.Reload(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *KeyStore) current() *index {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.known
}

// Reload reads the keys again, since other nodes may have changed them.
func (s *KeyStore) Reload(ctx context.Context) error {
	for {
		before := s.current()
		stored, err := s.store.Keys(ctx)
		if err != nil {
			return err
		}
		revoked, err := s.store.Revocations(ctx)
		if err != nil {
			return err
		}
		if s.compareAndSwap(before, newIndex(stored, revoked)) {
			s.checkWatches()
			return nil
		}
	}
}

// update applies a write to the keys in memory. It does not read the store again, since that read could fail.
func (s *KeyStore) update(edit func(*index) *index) {
	for {
		before := s.current()
		if s.compareAndSwap(before, edit(before)) {
			s.checkWatches()
			return
		}
	}
}

func (s *KeyStore) compareAndSwap(before, after *index) (swapped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known != before {
		return false
	}
	s.known = after
	return true
}

// Authenticate returns the key that has a secret.
func (s *KeyStore) Authenticate(ctx context.Context, secret string) (Key, error) {
	if secret == "" {
		return Key{}, errdefs.New(errdefs.Unauthenticated, "send a key in the header Authorization: Bearer KEY")
	}
	if hash(secret) == s.ownHash {
		return Key{Project: DefaultProject, Admin: true, Scope: All}, nil
	}
	key, found := s.find(ctx, secret)
	if !found {
		return Key{}, errdefs.New(errdefs.Unauthenticated, "the key in the Authorization header is not one of this server's, or was revoked")
	}
	if key.hasExpired() {
		return Key{}, errdefs.New(errdefs.Unauthenticated, "the key expired at %s", key.ExpiresAt.Format(time.RFC3339))
	}
	return key, nil
}

// find asks the home region about an unknown key, which may have been made there just now.
func (s *KeyStore) find(ctx context.Context, secret string) (_ Key, found bool) {
	hashed := hash(secret)
	key, found := s.current().byHash[hashed]
	if found || s.home == nil || !strings.HasPrefix(secret, secretPrefix) {
		return key, found
	}
	if err := s.Follow(ctx); err != nil {
		return Key{}, false
	}
	key, found = s.current().byHash[hashed]
	return key, found
}

// HashOf returns the hash of a key, and whether the key still works. An empty id stands for the server's own key.
func (s *KeyStore) HashOf(id string) (hash string, works bool) {
	if id == "" {
		return s.ownHash, true
	}
	key, found := s.current().byID[id]
	return key.Hash, found && !key.hasExpired()
}
