// Package keys says who a caller is. A key belongs to one project, and only its hash is stored.
package keys

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/fault"
)

// DefaultProject is the project of the server's own key.
const DefaultProject = "default"

// Scope is what a key may do within its project.
type Scope string

// Each scope covers those before it.
const (
	// Read lists and describes, and sees nothing inside a sandbox.
	Read Scope = "read"
	// Sandboxes also makes and uses sandboxes, and leaves secrets and templates as they are.
	Sandboxes Scope = "sandboxes"
	All       Scope = "all"
)

// Covers says whether a key with this scope may do what needs the other.
func (s Scope) Covers(needed Scope) bool {
	return s == needed || s == All || (s == Sandboxes && needed == Read)
}

// Key describes a key.
type Key struct {
	ID      string
	Hash    string
	Project string
	Name    string
	// Admin lets it manage keys. It still sees only its own project's sandboxes.
	Admin     bool
	Scope     Scope
	CreatedAt time.Time
	// ExpiresAt is zero if it never does.
	ExpiresAt time.Time
}

func (k Key) hasExpired() bool { return !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt) }

// Store keeps keys. A write that has returned survives a power cut.
type Store interface {
	InsertKey(ctx context.Context, key Key) error
	DeleteKey(ctx context.Context, id string) error
	Keys(ctx context.Context) ([]Key, error)
}

// Ring is all of a server's keys.
type Ring struct {
	store   Store
	ownHash string
	// home is nil unless it takes another server's keys too.
	home *home

	mu     sync.RWMutex
	byHash map[string]Key
	// changes counts those to byHash, so that an older reading of the store cannot undo one.
	changes int
}

// Open loads the stored keys. The server's own secret is an admin key too, and is not stored.
func Open(ctx context.Context, store Store, ownSecret string) (*Ring, error) {
	r := &Ring{store: store, ownHash: hash(ownSecret)}
	return r, r.Reload(ctx)
}

// Reload takes up what other nodes have changed.
func (r *Ring) Reload(ctx context.Context) error {
	for {
		r.mu.RLock()
		before := r.changes
		r.mu.RUnlock()
		if stored, err := r.store.Keys(ctx); err != nil || r.replace(before, stored) {
			return err
		}
	}
}

func (r *Ring) replace(changes int, stored []Key) (done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changes != changes {
		return false
	}
	r.changes++
	r.byHash = make(map[string]Key)
	for _, key := range stored {
		r.byHash[key.Hash] = key
	}
	return true
}

// NewSecret returns 160 random bits, in the form that E2B's clients insist on.
func NewSecret() string { return "e2b_" + randomHex(20) }

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	_, _ = rand.Read(random) // It never fails.
	return hex.EncodeToString(random)
}

// hash need not be slow, since a secret cannot be guessed. Looking it up
// instead of the secret also keeps the time taken from telling anything.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Same compares secrets in a time that tells nothing.
func Same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// Authenticate returns the key with a secret.
func (r *Ring) Authenticate(ctx context.Context, secret string) (Key, error) {
	if secret == "" {
		return Key{}, fault.New(fault.Unauthenticated, "send a key in the header Authorization: Bearer KEY")
	}
	h := hash(secret)
	if h == r.ownHash {
		return Key{Project: DefaultProject, Admin: true, Scope: All}, nil
	}
	key, ok := r.find(h)
	if !ok && r.home != nil && strings.HasPrefix(secret, "e2b_") && r.Follow(ctx) == nil { // It may have been made just now.
		key, ok = r.find(h)
	}
	if !ok {
		return Key{}, fault.New(fault.Unauthenticated, "the key in the Authorization header is not one of this server's")
	} else if key.hasExpired() {
		return Key{}, fault.New(fault.Unauthenticated, "the key expired at %s", key.ExpiresAt.Format(time.RFC3339))
	}
	return key, nil
}

func (r *Ring) find(hash string) (Key, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	key, ok := r.byHash[hash]
	return key, ok
}

// HashOf returns that of a key which still works, so that a token can end with its key. The server's own has no id.
func (r *Ring) HashOf(id string) (hash string, works bool) {
	if id == "" {
		return r.ownHash, true
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for hash, key := range r.byHash {
		if key.ID == id {
			return hash, !key.hasExpired()
		}
	}
	return "", false
}

var errNotAdmin = fault.New(fault.PermissionDenied, "only an admin key can manage keys")

// Create makes a key, and returns its secret, which cannot be had again. It expires no later than the caller's.
func (r *Ring) Create(ctx context.Context, caller, key Key) (Key, string, error) {
	if key.Scope = cmp.Or(key.Scope, All); !caller.Admin {
		return Key{}, "", errNotAdmin
	} else if key.Admin && key.Scope != All {
		return Key{}, "", fault.Field("scope", "cannot limit an admin key, which could make itself another")
	}
	if !caller.ExpiresAt.IsZero() && (key.ExpiresAt.IsZero() || key.ExpiresAt.After(caller.ExpiresAt)) {
		key.ExpiresAt = caller.ExpiresAt
	}
	secret := NewSecret()
	key.ID, key.Hash, key.CreatedAt = "k"+randomHex(8), hash(secret), time.Now().UTC().Truncate(time.Microsecond)
	key.Project = cmp.Or(key.Project, caller.Project)
	if err := r.store.InsertKey(context.WithoutCancel(ctx), key); err != nil {
		return Key{}, "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
	r.byHash[key.Hash] = key
	return key, secret, nil
}

// List returns the stored keys, oldest first.
func (r *Ring) List(caller Key) ([]Key, error) {
	if !caller.Admin {
		return nil, errNotAdmin
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.byHash), func(a, b Key) int { return a.CreatedAt.Compare(b.CreatedAt) }), nil
}

// Revoke removes a key. The project's sandboxes run on.
func (r *Ring) Revoke(ctx context.Context, caller Key, id string) error {
	all, err := r.List(caller)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(key Key) bool { return key.ID == id })
	if i < 0 {
		return fault.New(fault.NotFound, "there is no key %.40q", id)
	} else if r.home != nil && strings.HasPrefix(id, copyPrefix) {
		return fault.New(fault.Conflict, "this is a copy of the home region's key %s; revoke that", id[len(copyPrefix):])
	}
	if err := r.store.DeleteKey(context.WithoutCancel(ctx), id); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes++
	delete(r.byHash, all[i].Hash)
	return nil
}
