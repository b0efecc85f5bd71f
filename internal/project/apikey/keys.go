// Package apikey says who a caller is. A key belongs to one project, and only its hash is stored.
package apikey

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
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
	// MadeBy is the id of the key that it ends with. It is empty if that is the server's own.
	MadeBy string
}

func (k Key) hasExpired() bool { return !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt) }

// Store keeps keys. A write that has returned survives a power cut.
type Store interface {
	InsertKey(ctx context.Context, key Key) error
	// DeleteKey also deletes all that were made through it. Those that are spared first pass to its own maker.
	DeleteKey(ctx context.Context, id string, spared ...string) error
	Keys(ctx context.Context) ([]Key, error)
	// Revocations returns when each project, or AnyProject, last lost a key that could use its sandboxes.
	Revocations(ctx context.Context) (map[string]time.Time, error)
}

// AnyProject stands for one that is not known.
const AnyProject = "*"

// KeyStore is all of a server's keys.
type KeyStore struct {
	store   Store
	ownHash string
	// home is nil unless it takes another server's keys too.
	home *home

	// watches has each *watch as a key.
	watches sync.Map

	mu sync.RWMutex
	// known is replaced with each change, so that an older reading of the store cannot undo one.
	known  *index
	expiry *time.Timer
}

// Open loads the stored keys. The server's own secret is an admin key too, and is not stored.
func Open(ctx context.Context, store Store, ownSecret string) (*KeyStore, error) {
	r := &KeyStore{store: store, ownHash: hash(ownSecret), known: newIndex(nil, nil)}
	r.expiry = time.AfterFunc(math.MaxInt64, r.review)
	return r, r.Reload(ctx)
}

func (r *KeyStore) current() *index {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.known
}

// Reload takes up what other nodes have changed.
func (r *KeyStore) Reload(ctx context.Context) error {
	for {
		before := r.current()
		stored, err := r.store.Keys(ctx)
		if err != nil {
			return err
		}
		revoked, err := r.store.Revocations(ctx)
		if err != nil {
			return err
		}
		if r.replace(before, newIndex(stored, revoked)) {
			return nil
		}
	}
}

// replace fails if there has been another change.
func (r *KeyStore) replace(before, after *index) (done bool) {
	r.mu.Lock()
	done = r.known == before
	if done {
		r.known = after
	}
	r.mu.Unlock()
	if done {
		r.review()
	}
	return done
}

// change follows a write to the store. It does not read that again, which could fail.
func (r *KeyStore) change(edit func(*index) *index) {
	for {
		before := r.current()
		if r.replace(before, edit(before)) {
			return
		}
	}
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
func (r *KeyStore) Authenticate(ctx context.Context, secret string) (Key, error) {
	if secret == "" {
		return Key{}, errdefs.New(errdefs.Unauthenticated, "send a key in the header Authorization: Bearer KEY")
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
		return Key{}, errdefs.New(errdefs.Unauthenticated, "the key in the Authorization header is not one of this server's, or was revoked")
	} else if key.hasExpired() {
		return Key{}, errdefs.New(errdefs.Unauthenticated, "the key expired at %s", key.ExpiresAt.Format(time.RFC3339))
	}
	return key, nil
}

func (r *KeyStore) find(hash string) (Key, bool) {
	key, ok := r.current().byHash[hash]
	return key, ok
}

// HashOf returns that of a key which still works, so that a token can end with its key. The server's own has no id.
func (r *KeyStore) HashOf(id string) (hash string, works bool) {
	if id == "" {
		return r.ownHash, true
	}
	key, found := r.current().byID[id]
	return key.Hash, found && !key.hasExpired()
}

var errNotAdmin = errdefs.New(errdefs.PermissionDenied, "only an admin key can manage keys")

// Create makes a key, and returns its secret, which cannot be had again. It ends no later than the caller's.
func (r *KeyStore) Create(ctx context.Context, caller, key Key) (Key, string, error) {
	if key.Scope = cmp.Or(key.Scope, All); !caller.Admin {
		return Key{}, "", errNotAdmin
	} else if key.Admin && key.Scope != All {
		return Key{}, "", errdefs.Field("scope", "cannot limit an admin key, which could make itself another")
	}
	if !caller.ExpiresAt.IsZero() && (key.ExpiresAt.IsZero() || key.ExpiresAt.After(caller.ExpiresAt)) {
		key.ExpiresAt = caller.ExpiresAt
	}
	secret := NewSecret()
	key.ID, key.Hash, key.CreatedAt = "k"+randomHex(8), hash(secret), time.Now().UTC().Truncate(time.Microsecond)
	key.Project = cmp.Or(key.Project, caller.Project)
	key.MadeBy = caller.ID
	if err := r.store.InsertKey(context.WithoutCancel(ctx), key); err != nil {
		return Key{}, "", err
	}
	r.change(func(known *index) *index { return known.with(key) })
	return key, secret, nil
}

// List returns the stored keys, oldest first.
func (r *KeyStore) List(caller Key) ([]Key, error) {
	if !caller.Admin {
		return nil, errNotAdmin
	}
	return slices.Clone(r.current().all), nil
}

// RevokeOptions say what outlasts a key.
type RevokeOptions struct {
	// KeepMade passes the keys that it has made to its own maker.
	KeepMade bool
}

// Revoke ends a key with all that it has obtained, and so the keys that it has made, except for the caller's.
// The project's sandboxes run on.
func (r *KeyStore) Revoke(ctx context.Context, caller Key, id string, options RevokeOptions) error {
	if !caller.Admin {
		return errNotAdmin
	}
	known := r.current()
	if _, found := known.byID[id]; !found {
		return errdefs.New(errdefs.NotFound, "there is no key %.40q", id)
	}
	if r.home != nil && strings.HasPrefix(id, copyPrefix) {
		return errdefs.New(errdefs.Conflict, "this is a copy of the home region's key %s; revoke that", id[len(copyPrefix):])
	}
	var spared []string
	for _, key := range madeThrough(known.all, id) {
		if key.ID == caller.ID || (options.KeepMade && key.MadeBy == id) {
			spared = append(spared, key.ID)
		}
	}
	if err := r.store.DeleteKey(context.WithoutCancel(ctx), id, spared...); err != nil {
		return err
	}
	r.change(func(known *index) *index { return known.without(id, spared) })
	return nil
}
