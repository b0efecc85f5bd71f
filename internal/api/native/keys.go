package native

import (
	"context"
	"net/http"
	"time"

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

func describeKey(key apikey.Key, secret string) Key {
	return Key{
		ID: key.ID, Project: key.Project, Name: key.Name, Admin: key.Admin, Scope: string(key.Scope),
		CreatedAt: key.CreatedAt, ExpiresAt: key.ExpiresAt, Secret: secret, Hash: key.Hash, MadeBy: key.MadeBy,
	}
}

func (s *server) registerKeys() {
	route(s, operation("createKey", http.MethodPost, "/keys", http.StatusCreated, "Make a key"),
		func(ctx context.Context, in *struct{ Body *CreateKey }) (*body[Key], error) {
			asked := orZero(in.Body)
			key := apikey.Key{Project: asked.Project, Name: asked.Name, Admin: asked.Admin, Scope: apikey.Scope(asked.Scope)}
			if asked.TTLMS != 0 {
				key.ExpiresAt = time.Now().UTC().Truncate(time.Microsecond).Add(time.Duration(asked.TTLMS) * time.Millisecond)
			}
			key, secret, err := s.Keys.Create(ctx, keyOf(ctx), key)
			return &body[Key]{describeKey(key, secret)}, err
		})
	route(s, operation("listKeys", http.MethodGet, "/keys", http.StatusOK, "List the keys"),
		func(ctx context.Context, _ *struct{}) (*body[KeyList], error) {
			all, err := s.Keys.List(keyOf(ctx))
			list := KeyList{Keys: make([]Key, len(all))}
			for i, key := range all {
				list.Keys[i] = describeKey(key, "")
			}
			return &body[KeyList]{list}, err
		})
	route(s, operation("revokeKey", http.MethodDelete, "/keys/{key}", http.StatusNoContent, "Revoke a key, with the tokens, links, streams and keys that it has obtained"),
		func(ctx context.Context, in *struct {
			Key      string `path:"key"`
			KeepMade bool   `query:"keep_made" doc:"Let the keys that it has made go on. The caller's own always does"`
		}) (*struct{}, error) {
			return nil, s.Keys.Revoke(ctx, keyOf(ctx), in.Key, apikey.RevokeOptions{KeepMade: in.KeepMade})
		})
}
