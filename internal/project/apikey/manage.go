package apikey

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
)

var errNotAdmin = errdefs.New(errdefs.PermissionDenied, "only an admin key can manage keys")

// Create makes a key that ends no later than the caller's. It returns the key's secret, which cannot be read again.
func (s *KeyStore) Create(ctx context.Context, caller, key Key) (Key, string, error) {
	if !caller.Admin {
		return Key{}, "", errNotAdmin
	}
	key.Scope = cmp.Or(key.Scope, All)
	if key.Admin && key.Scope != All {
		return Key{}, "", errdefs.Field("scope", "cannot limit an admin key, which could make itself another")
	}
	secret := NewSecret()
	key.ID = "k" + randomHex(8)
	key.Hash = hash(secret)
	key.Project = cmp.Or(key.Project, caller.Project)
	key.MadeBy = caller.ID
	key.CreatedAt = time.Now().UTC().Truncate(time.Microsecond)
	key.ExpiresAt = earlierExpiry(key.ExpiresAt, caller.ExpiresAt)
	if err := s.store.InsertKey(context.WithoutCancel(ctx), key); err != nil {
		return Key{}, "", err
	}
	s.update(func(known *index) *index { return known.with(key) })
	return key, secret, nil
}

// earlierExpiry takes a zero time for never.
func earlierExpiry(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// List returns the stored keys, the oldest first.
func (s *KeyStore) List(caller Key) ([]Key, error) {
	if !caller.Admin {
		return nil, errNotAdmin
	}
	return slices.Clone(s.current().all), nil
}

// RevokeOptions say what outlasts a key.
type RevokeOptions struct {
	// KeepMade passes the keys that the revoked key has made to its own maker.
	KeepMade bool
}

// Revoke ends a key with all that it has obtained. That includes the keys that it has made, except for the caller's.
// The project's sandboxes run on.
func (s *KeyStore) Revoke(ctx context.Context, caller Key, id string, options RevokeOptions) error {
	if !caller.Admin {
		return errNotAdmin
	}
	known := s.current()
	if _, found := known.byID[id]; !found {
		return errdefs.New(errdefs.NotFound, "there is no key %.40q", id)
	}
	if s.home != nil && isCopy(id) {
		return errdefs.New(errdefs.Conflict, "this is a copy of the home region's key %s; revoke that", strings.TrimPrefix(id, copyPrefix))
	}
	var spared []string
	for _, key := range madeThrough(known.all, id) {
		if key.ID == caller.ID || (options.KeepMade && key.MadeBy == id) {
			spared = append(spared, key.ID)
		}
	}
	if err := s.store.DeleteKey(context.WithoutCancel(ctx), id, spared...); err != nil {
		return err
	}
	s.update(func(known *index) *index { return known.without(id, spared) })
	return nil
}
