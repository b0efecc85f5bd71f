package ramet

import (
	"context"
	"net/http"
	"time"
)

// KeyOptions describes a new key.
type KeyOptions struct {
	// Project defaults to the caller's. A project exists once a key names it.
	Project string `json:"project,omitempty"`
	Name    string `json:"name,omitempty"`
	// Admin lets the key manage the keys of all projects.
	Admin bool `json:"admin,omitempty"`
}

// Key describes an API key.
type Key struct {
	ID string `json:"id"`
	KeyOptions
	CreatedAt time.Time `json:"created_at"`
	// Secret is set only by CreateKey.
	Secret string `json:"secret,omitempty"`
}

// CreateKey makes a key. It takes an admin key, as do Keys and RevokeKey.
func (c *Client) CreateKey(ctx context.Context, options KeyOptions) (key Key, err error) {
	err = c.call(ctx, request{method: http.MethodPost, path: api + "/keys", json: options}, &key)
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

// RevokeKey removes a key.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.call(ctx, request{method: http.MethodDelete, path: api + "/keys/" + segment(id)}, nil)
}
