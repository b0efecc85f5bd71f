package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
)

// CreateKey is the request for a key.
type CreateKey struct {
	Project string `json:"project,omitempty" pattern:"^[a-z0-9][a-z0-9_-]{0,62}$" doc:"A project exists once a key names it. Default: the caller's"`
	Name    string `json:"name,omitempty" maxLength:"200" doc:"A note for people"`
	Admin   bool   `json:"admin,omitempty" doc:"Let it manage the keys of all projects"`
	Scope   string `json:"scope,omitempty" enum:"read,sandboxes,all" doc:"read lists and describes; sandboxes also makes and uses them; all, the default, also changes secrets and templates"`
	TTLMS   int64  `json:"ttl_ms,omitempty" minimum:"1" maximum:"315360000000" doc:"Default: as long as the caller's key lasts, which is also the most"`
}

// Key describes a key.
type Key struct {
	ID        string    `json:"id"`
	Project   string    `json:"project"`
	Name      string    `json:"name"`
	Admin     bool      `json:"admin"`
	Scope     string    `json:"scope" enum:"read,sandboxes,all"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	MadeBy    string    `json:"made_by,omitempty" doc:"The id of the key that it ends with. Missing if that is the server's own"`
	Secret    string    `json:"secret,omitempty" doc:"Given once, when the key is made"`
	Hash      string    `json:"hash" doc:"The secret's SHA-256, by which other regions know it"`
}

// KeyList is the stored keys, oldest first.
type KeyList struct {
	Keys []Key `json:"keys"`
}

// keyRoutes leave it to the key store to ask for an admin key.
type keyRoutes struct{ *server }

var toKeys = routing.Rule{Node: routing.AnyNode, Region: routing.KeysRegion}

func (s keyRoutes) register() {
	register(s, s.createKey, route{
		ID: "createKey", Pattern: "POST /keys", Status: http.StatusCreated,
		Scope: apikey.All, Routing: toKeys,
		Summary: "Make a key",
	})
	register(s, s.listKeys, route{
		ID: "listKeys", Pattern: "GET /keys", Status: http.StatusOK,
		Scope: apikey.All, Routing: toKeys,
		Summary: "List the keys",
	})
	register(s, s.revokeKey, route{
		ID: "revokeKey", Pattern: "DELETE /keys/{key}", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: toKeys,
		Summary: "Revoke a key, with the tokens, links, streams and keys that it has obtained",
	})
}

func (s keyRoutes) createKey(ctx context.Context, in *body[*CreateKey]) (*body[Key], error) {
	options := orZero(in.Body)
	key, secret, err := s.Keys.Create(ctx, callerOf(ctx).Key, apikey.Key{
		Project:   options.Project,
		Name:      options.Name,
		Admin:     options.Admin,
		Scope:     apikey.Scope(options.Scope),
		ExpiresAt: expiryAfter(options.TTLMS),
	})
	if err != nil {
		return nil, err
	}
	described := describeKey(key)
	described.Secret = secret
	return reply(described), nil
}

func (s keyRoutes) listKeys(ctx context.Context, _ *empty) (*body[KeyList], error) {
	all, err := s.Keys.List(callerOf(ctx).Key)
	return reply(KeyList{Keys: api.Map(all, describeKey)}), err
}

type revokeKeyInput struct {
	Key      string `path:"key"`
	KeepMade bool   `query:"keep_made" doc:"Let the keys that it has made go on. The caller's own always does"`
}

func (s keyRoutes) revokeKey(ctx context.Context, in *revokeKeyInput) (*empty, error) {
	return nil, s.Keys.Revoke(ctx, callerOf(ctx).Key, in.Key, apikey.RevokeOptions{KeepMade: in.KeepMade})
}

func describeKey(key apikey.Key) Key {
	return Key{
		ID: key.ID, Project: key.Project, Name: key.Name, Admin: key.Admin, Scope: string(key.Scope),
		CreatedAt: key.CreatedAt, ExpiresAt: key.ExpiresAt, Hash: key.Hash, MadeBy: key.MadeBy,
	}
}
