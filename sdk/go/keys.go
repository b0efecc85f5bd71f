package ramet

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Scope is what a key may do within its project.
type Scope string

// Each scope covers those before it.
const (
	// ScopeRead lists and describes, and sees nothing inside a sandbox.
	ScopeRead Scope = "read"
	// ScopeSandboxes also makes and uses sandboxes.
	ScopeSandboxes Scope = "sandboxes"
	// ScopeAll, the default, also changes secrets and templates.
	ScopeAll Scope = "all"
)

// KeyOptions describes a new key.
type KeyOptions struct {
	// Project defaults to the caller's. A project exists once a key names it.
	Project string `json:"project,omitempty"`
	Name    string `json:"name,omitempty"`
	// Admin lets the key manage the keys of all projects.
	Admin bool  `json:"admin,omitempty"`
	Scope Scope `json:"scope,omitempty"`
	// TTL defaults to as long as the caller's key lasts, which is also the most.
	TTL time.Duration `json:"-"`
}

// Key describes an API key.
type Key struct {
	ID string `json:"id"`
	// Hash is the secret's SHA-256.
	Hash string `json:"hash"`
	KeyOptions
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero if it never does.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// MadeBy is the id of the key that it ends with. It is empty if that is the server's own.
	MadeBy string `json:"made_by,omitempty"`
	// Secret is set only by CreateKey.
	Secret string `json:"secret,omitempty"`
}

// CreateKey makes a key. It takes an admin key, as do Keys and RevokeKey.
func (c *Client) CreateKey(ctx context.Context, options KeyOptions) (key Key, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/keys", json: struct {
		KeyOptions
		TTLMS int64 `json:"ttl_ms,omitempty"`
	}{options, milliseconds(options.TTL)}}, &key)
	return key, err
}

// Keys lists the stored keys, oldest first.
func (c *Client) Keys(ctx context.Context) ([]Key, error) {
	var list struct {
		Keys []Key `json:"keys"`
	}
	err := c.call(ctx, request{method: http.MethodGet, path: api + "/keys"}, &list)
	return list.Keys, err
}

// RevokeKey ends a key, with the tokens, links, streams and keys that it has obtained. The caller's own key is spared.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: api + "/keys/" + segment(id)})
}

// RevokeKeyOnly is RevokeKey, but lets the keys that it has made go on.
func (c *Client) RevokeKeyOnly(ctx context.Context, id string) error {
	return c.end(ctx, request{method: http.MethodDelete, path: api + "/keys/" + segment(id), query: url.Values{"keep_made": {"true"}}})
}
