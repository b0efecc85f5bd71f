package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/secrets"
)

// Binding says where the gateway puts a secret.
type Binding struct {
	Hosts    []string `json:"hosts" doc:"Domains or *.domain, on port 443 unless they name one"`
	Header   string   `json:"header,omitempty" doc:"Default: Authorization"`
	Format   string   `json:"format,omitempty" doc:"The header's value, with {secret} in it. Default: Bearer {secret} for Authorization, and otherwise the secret alone"`
	Username string   `json:"username,omitempty" doc:"Send the secret as this user's Basic password, as git and pip servers want"`
}

// SetSecret is the request to store a secret.
type SetSecret struct {
	Value string `json:"value" doc:"It cannot be read back"`
	Binding
}

// Secret describes a secret.
type Secret struct {
	Name string `json:"name"`
	Binding
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// SecretList is a project's secrets, by name.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
}

// InSecret is the part of a route that names a secret.
type InSecret struct {
	Name string `path:"name"`
}

type secretRoutes struct{ *server }

func (s secretRoutes) register() {
	register(s, s.setSecret, route{
		ID: "setSecret", Pattern: "PUT /secrets/{name}", Status: http.StatusOK,
		Scope: apikey.All, Routing: toEveryRegion,
		Summary: "Store or replace a secret",
	})
	register(s, s.listSecrets, route{
		ID: "listSecrets", Pattern: "GET /secrets", Status: http.StatusOK,
		Scope: apikey.Read, Routing: routing.Anywhere,
		Summary: "List the project's secrets, without their values",
	})
	register(s, s.deleteSecret, route{
		ID: "deleteSecret", Pattern: "DELETE /secrets/{name}", Status: http.StatusNoContent,
		Scope: apikey.All, Routing: toEveryRegion,
		Summary: "Delete a secret",
	})
}

type setSecretInput struct {
	InSecret
	Body SetSecret
}

func (s secretRoutes) setSecret(ctx context.Context, in *setSecretInput) (*body[Secret], error) {
	secret := secrets.Secret{Project: projectOf(ctx), Name: in.Name, Binding: secrets.Binding(in.Body.Binding)}
	stored, err := s.Network.PutSecret(ctx, secret, in.Body.Value)
	return reply(describeSecret(stored)), err
}

func (s secretRoutes) listSecrets(ctx context.Context, _ *empty) (*body[SecretList], error) {
	all, err := s.Network.Secrets(ctx, projectOf(ctx))
	return reply(SecretList{Secrets: api.Map(all, describeSecret)}), err
}

func (s secretRoutes) deleteSecret(ctx context.Context, in *InSecret) (*empty, error) {
	return nil, s.Network.DeleteSecret(ctx, projectOf(ctx), in.Name)
}

func describeSecret(s secrets.Secret) Secret {
	return Secret{Name: s.Name, Binding: Binding(s.Binding), CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt}
}
