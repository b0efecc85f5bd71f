package ramet

import (
	"context"
	"net/http"
	"time"
)

// Binding says where the gateway puts a secret.
type Binding struct {
	// Hosts are domains or *.domain, on port 443 unless they name one.
	Hosts []string `json:"hosts"`
	// Header defaults to Authorization.
	Header string `json:"header,omitempty"`
	// Format is the header's value, with {secret} in it. It defaults to
	// "Bearer {secret}" for Authorization, and otherwise to the secret alone.
	Format string `json:"format,omitempty"`
	// Username sends the secret as that user's Basic password, as git and pip servers want.
	Username string `json:"username,omitempty"`
}

// Secret describes a secret. Its value cannot be read back.
type Secret struct {
	Name string `json:"name"`
	Binding
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// SetSecret stores or replaces a secret. A sandbox uses those that its Network names.
func (c *Client) SetSecret(ctx context.Context, name, value string, binding Binding) (secret Secret, err error) {
	binding.Hosts = append([]string{}, binding.Hosts...)
	err = c.call(ctx, request{method: http.MethodPut, path: api + "/secrets/" + segment(name), repeatable: true, json: struct {
		Value string `json:"value"`
		Binding
	}{value, binding}}, &secret)
	return secret, err
}

// Secrets lists the project's, by name.
func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	var list struct {
		Secrets []Secret `json:"secrets"`
	}
	err := c.call(ctx, request{method: http.MethodGet, path: api + "/secrets"}, &list)
	return list.Secrets, err
}

// DeleteSecret removes a secret, from the running sandboxes too.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.call(ctx, request{method: http.MethodDelete, path: api + "/secrets/" + segment(name)}, nil)
}
