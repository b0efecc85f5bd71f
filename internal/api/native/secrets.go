package native

import (
	"context"
	"net/http"
	"time"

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

func describeSecret(s secrets.Secret) Secret {
	return Secret{s.Name, Binding(s.Binding), s.CreatedAt, s.UpdatedAt}
}

func (s *server) registerSecrets() {
	route(s, operation("setSecret", http.MethodPut, "/secrets/{name}", http.StatusOK, "Store or replace a secret"),
		func(ctx context.Context, in *struct {
			InSecret
			Body SetSecret
		}) (*body[Secret], error) {
			stored, err := s.Network.PutSecret(ctx, secrets.Secret{Project: keyOf(ctx).Project, Name: in.Name, Binding: secrets.Binding(in.Body.Binding)}, in.Body.Value)
			return &body[Secret]{describeSecret(stored)}, err
		})
	route(s, operation("listSecrets", http.MethodGet, "/secrets", http.StatusOK, "List the project's secrets, without their values"),
		func(ctx context.Context, _ *struct{}) (*body[SecretList], error) {
			all, err := s.Network.Secrets(ctx, keyOf(ctx).Project)
			list := SecretList{make([]Secret, len(all))}
			for i, secret := range all {
				list.Secrets[i] = describeSecret(secret)
			}
			return &body[SecretList]{list}, err
		})
	route(s, operation("deleteSecret", http.MethodDelete, "/secrets/{name}", http.StatusNoContent, "Delete a secret"),
		func(ctx context.Context, in *InSecret) (*struct{}, error) {
			return nil, s.Network.DeleteSecret(ctx, keyOf(ctx).Project, in.Name)
		})
}
